"""The offline tools with several named cameras and LiDARs."""

import json

import cv2
import messages
import numpy as np
import pytest
import rigs
from messages import get_pixels, read_topic
from rigs import CAMERAS, LIDARS, SENSOR_NAMES, TOPICS

from warnav_perception.bags.camera_discovery import derive_camera_names
from warnav_perception.bags.reader import Bag
from warnav_perception.messages import Header, read_header
from warnav_perception.sensors.message_builders import build_cloud_message

SMALL_MODEL = ("--size", "64x64", "--precision", "fp32", "--set", "max_range=6")


@pytest.fixture
def run_rig(warnav, tmp_path):
    """A function that runs `warnav run` on bag entries, and returns stdout and stderr."""

    def run_entries(entries, *options, **parameters):
        bag = messages.write_bag(tmp_path / "in", entries)
        config = rigs.write_parameter_file(tmp_path / "rig.yaml", **parameters)
        exit_code, *output = warnav(
            "run", bag, "--config", config, "--out", tmp_path / "out", *options
        )
        assert exit_code == 0, output
        return output

    return run_entries


@pytest.fixture(scope="module")
def color_bag(tmp_path_factory):
    """A bag of two cycles of colour images from the front and rear cameras."""
    entries = rigs.make_calibration_entries()
    for seconds in (0, 0.1):
        entries.append(("/tf", seconds, messages.make_odometry(seconds)))
        entries += [
            (f"/{name}/image_raw", seconds, rigs.make_color_frame(name, seconds))
            for name in CAMERAS
        ]
    return messages.write_bag(tmp_path_factory.mktemp("color") / "bag", entries)


def read_output(tmp_path, topic):
    return read_topic(tmp_path / "out/bag", f"/navigability/{topic}")


def test_two_cameras_and_two_lidars_give_one_correct_costmap(run_rig, tmp_path):
    stdout, stderr = run_rig(rigs.make_drive_entries())
    assert "6 frames and 6 scans gave 6 masks, 6 labelled clouds and 12 costmaps." in stdout
    assert "  tail: 3 scans gave 3 labelled clouds and 3 costmaps." in stdout
    assert "warning" not in stderr
    assert stderr.count("Running warnav-lidar") == 1
    rigs.assert_correct_costmap(read_output(tmp_path, "costmap")[-1])
    assert len(read_output(tmp_path, "heartbeat")) == 12 - 3, "all four sensors are required"
    for name in LIDARS:
        assert [cloud.header.frame_id for cloud in read_output(tmp_path, f"{name}/points")] == [
            name
        ] * 3


def test_two_cameras_have_own_outputs_and_one_costmap(run_rig, tmp_path):
    run_rig(rigs.make_drive_entries(CAMERAS), lidars=())
    rigs.assert_correct_costmap(read_output(tmp_path, "costmap")[-1], CAMERAS)
    for name in CAMERAS:
        assert np.array_equal(
            get_pixels(read_output(tmp_path, f"{name}/mask")[0]), rigs.measure_scene(name, 0.0)
        )
    with Bag(tmp_path / "out/bag") as bag:
        assert "/navigability/mask" not in bag.list_topics()
        assert "/rear/camera_info" in bag.list_topics()
    assert cv2.VideoCapture(str(tmp_path / "out/preview.mp4")).get(cv2.CAP_PROP_FRAME_COUNT) == 3


def test_manual_extrinsics_place_rear_camera_without_transform(run_rig, tmp_path):
    rear = {
        "masks_topic": TOPICS["rear"],
        "camera_height": 1.4,
        "camera_forward": -0.4,
        "camera_yaw": 180,
    }
    entries = [entry for entry in rigs.make_drive_entries(CAMERAS) if entry[0] != "/tf_static"]
    run_rig(entries, lidars=(), camera_height=1.2, camera_pitch=15, camera_forward=0.3, rear=rear)
    rigs.assert_correct_costmap(read_output(tmp_path, "costmap")[-1], CAMERAS)


def test_rear_camera_uses_plane_where_only_front_has_lidar(run_rig, tmp_path):
    names = ("nose", "front", "rear")
    run_rig(rigs.make_drive_entries(names), lidars=["nose"])
    rigs.assert_correct_costmap(read_output(tmp_path, "costmap")[-1], names)


def make_sensor_loss_entries(lost_name, names):
    """Return cycles at 0, 0.3 ... 1.2 s, of which `lost_name` is in only the first."""
    remaining = [name for name in names if name != lost_name]
    entries = rigs.make_calibration_entries() + rigs.make_cycle_entries(0, names=names)
    for seconds in (0.3, 0.6, 0.9, 1.2):
        entries += rigs.make_cycle_entries(seconds, names=remaining)
    return entries


@pytest.mark.slow
@pytest.mark.parametrize("lost_name", SENSOR_NAMES)
def test_losing_any_sensor_stops_heartbeat_and_is_named(run_rig, tmp_path, lost_name):
    _, stderr = run_rig(make_sensor_loss_entries(lost_name, SENSOR_NAMES))
    role = "camera" if lost_name in CAMERAS else "LiDAR"
    assert (
        stderr.count("gave a costmap without")
        == stderr.count(f"without the {role} '{lost_name}'")
        == 3
    )
    last_stamp = read_header(read_output(tmp_path, "heartbeat")[-1]).stamp
    assert messages.make_stamp(0.3) <= last_stamp < messages.make_stamp(0.6)
    rigs.assert_correct_costmap(read_output(tmp_path, "costmap")[-1])


@pytest.mark.parametrize(
    ("assignment", "expected_heartbeat_count"),
    [
        ("heartbeat_when_degraded=false", 2),
        ("heartbeat_when_degraded=true", 6),
        ("rear.heartbeat_when_degraded=true", 6),
        ("front.heartbeat_when_degraded=true", 2),
    ],
)
def test_heartbeat_continues_only_if_lost_sensor_is_optional(
    run_rig, tmp_path, assignment, expected_heartbeat_count
):
    _, stderr = run_rig(make_sensor_loss_entries("rear", CAMERAS), "--set", assignment, lidars=())
    assert "front: 3 of 5 frames gave a costmap without the camera 'rear'." in stderr
    assert len(read_output(tmp_path, "heartbeat")) == expected_heartbeat_count


def test_uncalibrated_camera_is_named_and_never_borrows_other_calibration(run_rig, tmp_path):
    entries = [
        entry for entry in rigs.make_drive_entries(CAMERAS) if entry[0] != "/rear/camera_info"
    ]
    _, stderr = run_rig(entries, lidars=())
    assert (
        "rear: 3 of 3 frames gave no costmap. There is no calibration on /rear/camera_info"
        in stderr
    )
    assert not read_output(tmp_path, "heartbeat")


def test_sensor_flag_selects_cameras_of_parameter_file(run_rig):
    stdout, _ = run_rig(rigs.make_drive_entries(CAMERAS), "--sensor", "rgb")
    assert stdout.startswith("6 frames gave 6 masks and 6 costmaps.")


@pytest.mark.parametrize(
    ("options", "expected_error"),
    [
        (["--set", "rear.masks_topic=/absent"], "Set rear.masks_topic to one of: /front/image_raw"),
        (["--set", "rear.masks_topic=/front/image_raw"], "'front' and the camera 'rear' both read"),
        (["--image-topic", "/front/image_raw"], "--set NAME.image_topic=TOPIC"),
        (["--all-cameras"], "--all-cameras cannot be combined with named cameras"),
    ],
)
def test_run_rejects_conflicting_sensor_options(
    warnav, color_bag, tmp_path, options, expected_error
):
    sections = {name: {"masks_topic": f"/{name}/image_raw"} for name in CAMERAS}
    config = rigs.write_parameter_file(tmp_path / "rig.yaml", lidars=(), **sections)
    exit_code, _, stderr = warnav(
        "run", color_bag, "--config", config, *options, "--out", tmp_path / "out"
    )
    assert (exit_code, expected_error in stderr) == (1, True), stderr


@pytest.mark.slow
def test_all_cameras_shares_one_model_and_matches_single_camera_masks(warnav, color_bag, tmp_path):
    assert "--all-cameras" in warnav("run", color_bag, "--out", tmp_path / "out")[2]
    options = (*SMALL_MODEL, "--out", tmp_path / "out")
    _, stdout, stderr = warnav("run", color_bag, "--all-cameras", *options)
    assert stdout.startswith("4 frames gave 4 masks and 4 costmaps.")
    assert stderr.count("Running warnav-b0") == 1
    rear_mask = get_pixels(read_output(tmp_path, "rear/mask")[0])
    assert warnav("run", color_bag, "--image-topic", "/rear/image_raw", *options, "--force")[0] == 0
    assert np.array_equal(get_pixels(read_output(tmp_path, "mask")[0]), rear_mask)


def test_all_cameras_leaves_out_duplicate_and_uncalibrated_topics(warnav, tmp_path):
    front_image, rear_image = (rigs.make_color_frame(name, 0) for name in CAMERAS)
    entries = [
        *rigs.make_calibration_entries(),
        ("/front/image_mono", 0, messages.make_image(rigs.measure_scene("front", 0.0), 0, "front")),
        ("/front/image_rgb", 0, front_image),
        ("/rear/image_raw", 0, rear_image),
        ("/arm/image_raw", 0, messages.make_image(np.ones((200, 320, 3), np.uint8), 0, "arm")),
        ("/arm/camera_info", 0, messages.make_camera_info(CAMERAS["front"].lens)),
        ("/webcam/image_raw", 0, messages.make_image(np.ones((9, 9, 3), np.uint8), 0, "webcam")),
    ]
    _, stdout, stderr = warnav(
        "info", messages.write_bag(tmp_path / "in", entries), "--all-cameras"
    )
    inputs = [line.split("camera ")[1] for line in stdout.splitlines() if "camera '" in line]
    assert inputs == ["'front' /front/image_rgb", "'rear' /rear/image_raw"]
    assert "/front/image_mono is left out. It shares /front/camera_info" in stderr
    assert "/arm/image_raw is left out. There is no transform" in stderr
    assert "/webcam/image_raw is left out. It has no camera_info" in stderr


@pytest.mark.parametrize(
    ("topics", "expected_names"),
    [
        (["/robot/front/image_raw", "/robot/rear/image_raw/compressed"], ["front", "rear"]),
        (["/camera_left/image", "/camera_right/image"], ["camera_left", "camera_right"]),
        (["/cameras/front", "/cameras/rear"], ["front", "rear"]),
        (["/zed/image", "/zed/right/image"], ["zed", "right"]),
        (["/usb/0/image", "/usb/model/image"], ["cam_0", "cam_model"]),
        (["/camera/image_raw"], ["camera"]),
    ],
)
def test_camera_names_are_distinct_valid_parts_of_topics(topics, expected_names):
    assert derive_camera_names(topics) == expected_names


def make_truth_entries(entries, name, topic):
    return [(topic, seconds, frame) for source, seconds, frame in entries if source == TOPICS[name]]


def test_eval_scores_camera_that_truth_identifies(warnav, run_rig, tmp_path):
    def score_input(*arguments):
        exit_code, _, stderr = warnav("eval", *arguments, "--json", tmp_path / "r.json", "--force")
        assert exit_code == 0, stderr
        result = json.loads((tmp_path / "r.json").read_text())
        return result["frames"], result["miou"], result["inputs"][0]["kind"]

    entries = rigs.make_drive_entries(CAMERAS)
    entries += make_truth_entries(entries, "rear", "/truth/mask")
    entries += make_truth_entries(entries, "front", "/truth/front/mask")
    run_rig(entries, lidars=())
    source, recording = (tmp_path / "in", "--config", tmp_path / "rig.yaml"), tmp_path / "out/bag"
    assert score_input(*source) == (3, 1, "/rear/mask of the camera 'rear'")
    assert score_input(*source, "--sensor-name", "front") == (
        3,
        1,
        "/front/mask of the camera 'front'",
    )
    assert score_input(recording) == (3, 1, "recorded /navigability/rear/mask")
    assert score_input(recording, "--sensor-name", "front") == (
        3,
        1,
        "recorded /navigability/front/mask",
    )
    assert (
        "--sensor-name to one of: front, rear"
        in warnav("eval", recording, "--sensor-name", "top")[2]
    )


@pytest.mark.slow
def test_eval_scores_named_lidar_and_joint_costmap(warnav, run_rig, tmp_path):
    entries = rigs.make_drive_entries()
    for index in range(3):
        points, labels = rigs.measure_scene("tail", 0.2 * index)
        seconds = 0.2 * index + rigs.SENSOR_OFFSET
        truth = build_cloud_message(
            Header(messages.make_stamp(seconds), "tail"), points, label=labels
        )
        entries.append(("/truth/points", seconds, truth))
    run_rig(entries)
    results = []
    for source in ((tmp_path / "in", "--config", tmp_path / "rig.yaml"), (tmp_path / "out/bag",)):
        assert warnav("eval", *source, "--json", tmp_path / "r.json", "--force")[0] == 0
        results.append(json.loads((tmp_path / "r.json").read_text()))
    assert results[0]["confusion"] == results[1]["confusion"]
    assert results[0]["costmap"] == results[1]["costmap"]
    assert results[0]["costmap"]["frames"] == 3
    assert results[0]["costmap"]["hazard"] > 10 * results[0]["costmap"]["hazard_cheap"]


@pytest.mark.slow
def test_frames_exports_only_selected_camera(warnav, color_bag, tmp_path):
    arguments = ("frames", color_bag, "--all-cameras", *SMALL_MODEL, "--out", tmp_path)
    assert "--sensor-name to one of: front, rear" in warnav(*arguments)[2]
    assert warnav(*arguments, "--sensor-name", "rear")[0] == 0
    assert {cv2.imread(str(path)).shape for path in (tmp_path / "images").iterdir()} == {
        (192, 256, 3)
    }


@pytest.mark.slow
def test_segment_needs_sensor_name_only_if_cameras_differ(warnav, tmp_path):
    image_path, mask_path = tmp_path / "a.png", tmp_path / "body.png"
    cv2.imwrite(
        str(image_path), get_pixels(messages.build_message(rigs.make_color_frame("rear", 0)))
    )
    cv2.imwrite(str(mask_path), np.pad(np.full((150, 256), 255, np.uint8), ((0, 42), (0, 0))))
    arguments = ["segment", image_path, "--set", "cameras=front,rear", *SMALL_MODEL, "--force"]
    arguments += ["--out", tmp_path / "out"]
    assert warnav(*arguments)[0] == 0
    arguments += ["--set", f"rear.body_mask={mask_path}"]
    assert "--sensor-name to one of: front, rear" in warnav(*arguments)[2]
    for name in CAMERAS:
        assert warnav(*arguments, "--sensor-name", name)[0] == 0
        assert (255 in cv2.imread(str(tmp_path / "out/a.png"))) == (name == "rear")


@pytest.mark.slow
def test_model_commands_use_each_cameras_parameters(warnav):
    options = ("--set", "cameras=front,rear", "--set", "size=64x64", "--set", "rear.size=96x64")
    assert "96x64, rgb" in warnav("model", "info", *options, "--sensor-name", "rear")[1]
    assert "128x64, rgb" in warnav("model", "info", *options, "--size", "128x64")[1]
    assert "--sensor-name" in warnav("model", "info", *options)[2]
    assert (
        "1024x64, lidar"
        in warnav("model", "info", "warnav-lidar", *options, "--set", "lidars=top")[1]
    )
    assert warnav("model", "build", *options, "--precision", "fp32")[1].count("is ready") == 2


@pytest.mark.slow
def test_bench_times_each_named_camera(warnav):
    options = ("--set", "cameras=front,rear", "--image-size", "320x200", "--frames", 1)
    exit_code, stdout, _ = warnav("bench", *options, *SMALL_MODEL)
    assert (exit_code, "front: all" in stdout, "rear: all" in stdout) == (0, True, True)
    assert stdout.count("warnav-b0 at 64x64") == 1
