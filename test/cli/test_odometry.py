"""Bags whose odometry is a topic, or whose transforms are in a namespace."""

import json
import subprocess
import sys

import messages
import numpy as np
import pytest
from drives import ROBOT
from messages import get_cells, get_costs, make_odometry_message, make_transform, read_topic
from scenes import Cylinder
from scipy.spatial.transform import Rotation

from warnav_perception.bags.reader import Bag
from warnav_perception.geometry.transform_buffer import TransformBuffer
from warnav_perception.messages import Header
from warnav_perception.sensors.message_builders import build_grid_message

pytestmark = pytest.mark.slow

ROCK = Cylinder(7, 1, 0.3, 0.4)
FRAME_TIMES, ODOMETRY_TIMES = (0.0, 0.2, 0.4), np.arange(11) / 20  # s
SPEED = 3.0  # m/s
MASKS = {seconds: ROBOT.render_mask([ROCK], x=SPEED * seconds) for seconds in FRAME_TIMES}
IMU_OFFSET, IMU_ROTATION = (0.5, 0.2, 0.7), Rotation.from_euler("xz", (180, 90), degrees=True)


def make_sensor_entries(namespace="", tf_namespace="", base_frame="base_link"):
    entries = [
        (f"{tf_namespace}/tf_static", 0, messages.make_extrinsics(ROBOT, base_frame)),
        (f"{namespace}/camera/camera_info", 0, messages.make_camera_info(ROBOT.lens)),
    ]
    for seconds, mask in MASKS.items():
        entries.append((f"{namespace}/camera/masks", seconds, messages.make_image(mask, seconds)))
    return entries


def make_odometry_entries(topic="/odom", offset=(0, 0, 0), speed=SPEED, start_time=0, **fields):
    return [
        (topic, t, make_odometry_message(t, np.add((speed * t, 0, 0), offset), **fields))
        for t in ODOMETRY_TIMES[start_time <= ODOMETRY_TIMES]
    ]


def make_tf_entries(topic="/tf", speed=SPEED, child="base_link"):
    return [
        (topic, t, make_transform("odom", child, (speed * t, 0, 0), seconds=t))
        for t in ODOMETRY_TIMES
    ]


def make_static_entry(*arguments):
    return ("/tf_static", 0, make_transform(*arguments))


@pytest.fixture
def run_entries(warnav, tmp_path):
    """A function that runs on bag entries, and returns the exit code, stdout and stderr."""

    def run_bag(entries, *options):
        bag = tmp_path / "in"
        if not bag.exists():
            messages.write_bag(bag, entries)
        topic = next(topic for topic, _, _ in entries if topic.endswith("masks"))
        return warnav("run", bag, "--masks", topic, "--out", tmp_path / "out", "--force", *options)

    return run_bag


@pytest.fixture(scope="module")
def expected_cells(tmp_path_factory):
    """The costmaps of the same drive with its odometry on /tf."""
    from warnav_perception.cli.__main__ import main

    directory = tmp_path_factory.mktemp("reference")
    bag = messages.write_bag(directory / "in", make_sensor_entries() + make_tf_entries())
    assert main(["run", str(bag), "--masks", "/camera/masks", "--out", str(directory / "out")]) == 0
    grids = read_topic(directory / "out/bag", "/navigability/costmap")
    assert get_costs(grids[-1], (5, -1)) == 0
    return np.array([get_cells(grid) for grid in grids])


@pytest.fixture
def check_output(tmp_path, expected_cells):
    """A function that checks the output's costmaps, and that a viewer gets one correct tree."""

    def check_output_bag(fixed_frame="odom"):
        bag = tmp_path / "out/bag"
        grids = read_topic(bag, "/navigability/costmap")
        assert [grid.header.frame_id for grid in grids] == [fixed_frame] * len(FRAME_TIMES)
        assert np.mean([get_cells(grid) for grid in grids] != expected_cells) < 1e-4
        transforms, edges = TransformBuffer(), set()
        for topic in ("/tf_static", "/tf"):
            for message in read_topic(bag, topic):
                transforms.add_message(message, topic == "/tf_static", 0)
                edges |= {(t.header.frame_id, t.child_frame_id) for t in message.transforms}
        assert len(edges) == len({child for _, child in edges}), "a frame has two parents"
        for seconds in FRAME_TIMES:
            pose = transforms.lookup_transform(fixed_frame, "camera", messages.make_stamp(seconds))
            expected = (SPEED * seconds + ROBOT.forward, 0, ROBOT.height)
            np.testing.assert_allclose(pose[:3, 3], expected, atol=1e-6)

    return check_output_bag


FOOTPRINT_ENTRY = make_static_entry("base_footprint", "base_link", (0, 0, 0))
ODOMETRY_CASES = {
    "plain": make_odometry_entries(),
    "leading_slashes": make_odometry_entries(parent="/odom", child="/base_link"),
    "empty_frame_ids": make_odometry_entries(parent="", child=""),
    "child_with_static_parent": [FOOTPRINT_ENTRY, *make_odometry_entries()],
    "child_is_sensor": [
        make_static_entry("base_link", "imu", IMU_OFFSET, IMU_ROTATION),
        *make_odometry_entries(offset=IMU_OFFSET, rotation=IMU_ROTATION, child="imu"),
    ],
    "header_frame_below_fixed_frame": [
        make_static_entry("odom", "start", (4, 0, 0)),
        *make_odometry_entries(offset=(-4, 0, 0), parent="start"),
    ],
    "starts_after_first_frame": make_odometry_entries(start_time=0.05),
    "beside_unsuitable_topics": [
        *make_odometry_entries(),
        *make_odometry_entries("/gps", speed=9, parent="utm"),
        *make_odometry_entries("/trailer", speed=9, child="trailer"),
        *make_odometry_entries("/truth/odom", speed=9),
    ],
}


@pytest.mark.parametrize("case", ODOMETRY_CASES)
def test_odometry_topic_gives_same_costmaps_as_transforms(run_entries, check_output, case):
    exit_code, _, stderr = run_entries(make_sensor_entries() + ODOMETRY_CASES[case])
    assert exit_code == 0
    assert "Using odometry /odom" in stderr
    check_output()


def test_default_fixed_frame_follows_odometry(run_entries, check_output):
    entries = make_sensor_entries() + make_odometry_entries(parent="world")
    assert "(world > base_link)" in run_entries(entries)[2]
    check_output("world")
    _, stdout, stderr = run_entries(entries, "--set", "fixed_frame=map", "--odometry-topic", "odom")
    assert "0 costmaps" in stdout
    assert "is in the frame 'world'. Set fixed_frame" in stderr


def test_transforms_take_precedence_over_unrequested_topic(run_entries, check_output):
    entries = make_sensor_entries() + make_tf_entries() + make_odometry_entries(speed=9)
    assert "odometry" not in run_entries(entries)[2]
    check_output()


def test_transform_that_starts_late_takes_precedence(run_entries):
    joint = ("/tf", -5, make_transform("base_link", "wheel", (0, 0, 0), seconds=-5))
    topics = make_odometry_entries("/a") + make_odometry_entries("/b")
    _, stdout, _ = run_entries([joint, *make_sensor_entries(), *make_tf_entries(), *topics])
    assert "3 costmaps" in stdout


@pytest.mark.parametrize("tf_child", ["base_link", "base_footprint"])
def test_requested_topic_overrides_same_transform(run_entries, check_output, tf_child):
    entries = make_sensor_entries() + make_tf_entries(speed=9, child=tf_child)
    entries += make_odometry_entries() + [FOOTPRINT_ENTRY] * (tf_child == "base_footprint")
    assert run_entries(entries, "--odometry-topic", "/odom")[0] == 0
    check_output()


def test_ambiguous_or_missing_odometry_lists_topics(run_entries, check_output):
    entries = make_sensor_entries() + make_odometry_entries()
    entries += make_odometry_entries("/wheel/odom", speed=9)
    for options in ([], ["--odometry-topic", "/absent"]):
        exit_code, _, stderr = run_entries(entries, *options)
        assert exit_code == 1
        assert "--odometry-topic to one of: /odom, /wheel/odom." in stderr
    run_entries(entries, "--odometry-topic", "/odom")
    check_output()


def test_unconnected_child_frame_is_named(run_entries):
    entries = make_sensor_entries() + make_odometry_entries(child="body")
    for options, expected in (([], "odom > body"), (["--odometry-topic", "/odom"], "of 'body'")):
        exit_code, stdout, stderr = run_entries(entries, *options)
        assert exit_code == 0
        assert "0 costmaps" in stdout
        assert expected in stderr


def test_invalid_poses_are_skipped(run_entries, check_output):
    invalid = [("/odom", t, make_odometry_message(t, (np.nan, 0, 0))) for t in (-0.1, 0.21)]
    run_entries(make_sensor_entries() + make_odometry_entries() + invalid)
    check_output()


@pytest.mark.parametrize(
    "entries",
    [
        pytest.param(make_sensor_entries("", "/a") + make_tf_entries("/a/tf"), id="only_namespace"),
        pytest.param(
            make_sensor_entries("/a", "/a")
            + make_tf_entries("/a/tf")
            + make_tf_entries("/ab/tf", 9),
            id="sensor_namespace",
        ),
        pytest.param(
            make_sensor_entries("/a", "/a")
            + make_odometry_entries("/a/odom")
            + make_odometry_entries("/b/odom", speed=9),
            id="sensor_odometry",
        ),
        pytest.param(
            [
                *make_sensor_entries("", "/a"),
                *make_tf_entries("/a/tf"),
                make_static_entry("earth", "map", (1, 0, 0)),
            ],
            id="unrelated_root",
        ),
        pytest.param(
            make_sensor_entries("/a") + make_tf_entries() + make_tf_entries("/a/tf", 9),
            id="complete_root",
        ),
    ],
)
def test_namespace_of_transforms_is_found(run_entries, check_output, entries):
    assert run_entries(entries)[0] == 0
    check_output()


def test_ambiguous_or_missing_namespace_lists_namespaces(run_entries, check_output):
    entries = make_sensor_entries("", "/a") + make_tf_entries("/a/tf") + make_tf_entries("/b/tf", 9)
    for options in ([], ["--tf-namespace", "c"]):
        exit_code, _, stderr = run_entries(entries, *options)
        assert exit_code == 1
        assert "--tf-namespace to one of: /a, /b." in stderr
    run_entries(entries, "--tf-namespace", "a/")
    check_output()


def test_info_names_transforms_and_odometry(warnav, tmp_path):
    entries = make_sensor_entries("/a", "/a") + make_odometry_entries("/a/odom", parent="world")
    bag = messages.write_bag(tmp_path / "in", entries)
    _, stdout, _ = warnav("info", bag, "--masks", "/a/camera/masks")
    assert "transforms /a/tf_static" in stdout
    assert "odometry /a/odom (world > base_link)" in stdout
    assert "costmaps in world" in stdout


@pytest.mark.parametrize("frame", ["odom", "world"])
@pytest.mark.parametrize("options", [[], ["--tf-namespace", "/a", "--odometry-topic", "/a/odom"]])
def test_eval_scores_same_costmaps_in_input_and_output(
    warnav, run_entries, tmp_path, frame, options
):
    entries = make_sensor_entries("/a", "/a")
    entries += make_odometry_entries("/a/odom", start_time=0.05, parent=frame)
    for seconds, mask in MASKS.items():
        header = Header(messages.make_stamp(seconds), frame)
        entries += [
            ("/truth/mask", seconds, messages.make_image(mask, seconds)),
            (
                "/truth/grid",
                seconds,
                build_grid_message(header, np.zeros((9, 9), np.int8), (5, -1), 0.1),
            ),
        ]
    run_entries(entries, *options)
    input_bag, output_bag, results = tmp_path / "in", tmp_path / "out/bag", []
    for arguments in (
        [input_bag, "--masks", "/a/camera/masks"],
        [output_bag],
        [output_bag, "--truth", input_bag],
    ):
        path = tmp_path / "result.json"
        exit_code, _, stderr = warnav("eval", *arguments, *options, "--json", path, "--force")
        assert exit_code == 0, stderr
        results.append(json.loads(path.read_text())["costmap"])
    assert results[0]["frames"] == len(FRAME_TIMES)
    assert results[0] == results[1] == results[2]


@pytest.mark.slow
def test_real_husky_bag_runs_without_options(warnav, data, tmp_path):
    _, stdout, _ = warnav("run", data / "drives/husky_benches.mcap", "--out", tmp_path)
    assert "60 scans gave 60 labelled clouds and 60 costmaps." in stdout
    grids = read_topic(tmp_path / "bag", "/navigability/costmap")
    assert {grid.header.frame_id for grid in grids} == {"odom"}
    with Bag(tmp_path / "bag") as bag:
        assert (bag.count_messages("/tf"), bag.count_messages("/tf_static")) == (553, 9)


def test_ros1_odometry_and_transforms_reach_output(run_entries, check_output, tmp_path):
    entries = make_sensor_entries("/a", "/a") + make_odometry_entries("/a/odom")
    source = messages.write_bag(tmp_path / "ros2", entries)
    (tmp_path / "in").mkdir()
    command = [sys.executable, "-m", "rosbags.convert", "--src", source]
    subprocess.run([*command, "--dst", tmp_path / "in/drive.bag"], check=True)
    run_entries(entries)
    check_output()
