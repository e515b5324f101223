"""The terrain topic and the warning about the vehicle's body, under real rclpy."""

from pathlib import Path

import messages
import pytest
import yaml
from terrain_drive import POINTS_TOPIC, SETTINGS, check_terrain, make_entries

from warnav_perception.bags.reader import Bag
from warnav_perception.mapping.terrain import LAYER_NAMES
from warnav_perception.messages import read_header

pytest.importorskip("rclpy", reason="needs ROS 2: .ci/install-ros")

from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.serialization import deserialize_message

pytestmark = pytest.mark.slow

# No /clock is published, so no frame is late. The timeout keeps a busy machine from being a fault.
NODE_SETTINGS = SETTINGS | {"use_sim_time": True, "heartbeat_timeout": 60.0}
PROGRAM_WITHOUT_GRID_MAP = (
    "-c",
    "import sys; sys.modules['grid_map_msgs'] = None; "
    "from warnav_perception.ros.__main__ import main; sys.exit(main())",
)


@pytest.fixture
def grid_map_class():
    return pytest.importorskip("grid_map_msgs.msg", reason="needs .ci/install-ros").GridMap


def start_drive(harness, entries):
    """Publish the transforms of `entries`, and return their scans."""
    harness.subscribe_outputs("heartbeat")
    harness.wait_for_status("Waiting for a frame")
    for topic, _, message in entries:
        if topic != POINTS_TOPIC:
            harness.publish_message(topic, message)
    harness.spin_for(0.5)
    return [message for topic, _, message in entries if topic == POINTS_TOPIC]


def publish_scans(harness, scans):
    """Publish each scan, and wait for its heartbeat."""
    heartbeats = harness.received["heartbeat"]
    for count, scan in enumerate(scans, len(heartbeats) + 1):
        harness.publish_message(POINTS_TOPIC, scan)
        harness.wait_until(lambda count=count: len(heartbeats) == count)


@pytest.mark.usefixtures("grid_map_class")
def test_terrain_is_computed_for_subscriber_only_and_at_terrain_rate(start_node):
    harness = start_node(terrain_rate=5.0, **NODE_SETTINGS)
    scans = start_drive(harness, make_entries(7))
    publish_scans(harness, scans[:2])
    harness.spin_for(1)
    assert harness.get_diagnostic("mapping (ms)")
    assert harness.get_diagnostic("terrain publishing (ms)") is None

    harness.subscribe_outputs("terrain")
    harness.spin_for(0.5)
    grid_maps = harness.received["terrain"]
    for count, indices in enumerate([(2,), (3, 4), (5, 6)], 1):
        publish_scans(harness, [scans[index] for index in indices])
        harness.wait_until(lambda count=count: len(grid_maps) >= count)
    assert [*map(read_header, grid_maps)] == [
        *map(read_header, harness.received["heartbeat"][2::2])
    ]
    check_terrain(grid_maps[-1])
    harness.wait_until(lambda: harness.get_diagnostic("terrain publishing (ms)"))


@pytest.mark.usefixtures("grid_map_class")
def test_terrain_is_published_by_node_that_always_has_queued_frame(start_node):
    harness = start_node(
        terrain_rate=10.0,
        transform_timeout=5.0,
        **NODE_SETTINGS
        | {
            "lidars": "[first, second]",
            "first.points_topic": POINTS_TOPIC,
            "second.points_topic": "/second/points",
        },
    )
    entries = make_entries(3)
    harness.subscribe_outputs("terrain", "costmap")
    scans = start_drive(harness, entries)
    harness.connect_publisher(POINTS_TOPIC, scans[0])
    # This scan has no odometry, so it waits for `transform_timeout` while the others are mapped.
    harness.publish_message("/second/points", make_entries(30)[-1][2])
    costmaps = harness.received["costmap"]
    for scan in scans:
        harness.publish_message(POINTS_TOPIC, scan)
        stamp = read_header(messages.build_message(scan)).stamp
        harness.wait_until(
            lambda stamp=stamp: stamp in [read_header(grid).stamp for grid in costmaps]
        )
    grid_maps = harness.received["terrain"]
    harness.wait_until(lambda: grid_maps)
    assert read_header(grid_maps[0]).stamp < stamp


def test_recorded_terrain_deserializes_with_rclpy(grid_map_class, warnav, tmp_path):
    bag = messages.write_bag(tmp_path / "in", make_entries(7))
    options = [f"--set={name}={value}" for name, value in (SETTINGS | {"terrain_rate": 10}).items()]
    assert warnav("run", bag, "--terrain", "--out", tmp_path / "out", *options)[0] == 0
    with Bag(tmp_path / "out/bag") as result_bag:
        *_, record = result_bag.read_records(["/navigability/terrain"])
    check_terrain(deserialize_message(bytes(record.data), grid_map_class))


def test_node_works_without_grid_map_msgs(start_node):
    harness = start_node(program=PROGRAM_WITHOUT_GRID_MAP, **NODE_SETTINGS)
    publish_scans(harness, start_drive(harness, make_entries(2)))
    harness.wait_for_status("OK")
    assert not harness.node.count_publishers(f"{harness.name}/terrain")


def test_returns_from_body_give_one_log_line_and_warning_with_heartbeat(start_node):
    harness = start_node(**NODE_SETTINGS)
    scans = start_drive(harness, make_entries(12, has_mast=True))
    publish_scans(harness, scans[:-1])
    harness.wait_for_status("LiDAR returns move with the vehicle")
    publish_scans(harness, scans[-1:])
    harness.spin_for(11)  # longer than the period at which other faults are logged again
    assert harness.status.level == DiagnosticStatus.WARN
    assert "body_back=" in harness.status.message
    assert harness.log.count(harness.status.message) == 1


def test_rviz_terrain_display_is_disabled_and_names_published_layers():
    layout = yaml.safe_load((Path(__file__).parents[2] / "config/navigability.rviz").read_text())
    displays = {
        display["Class"]: display for display in layout["Visualization Manager"]["Displays"]
    }
    display = displays["grid_map_rviz_plugin/GridMap"]
    assert not display["Enabled"]
    assert display["Topic"]["Value"] == "/navigability/terrain"
    assert {display["Height Layer"], display["Color Layer"]} <= set(LAYER_NAMES)
