"""The node under real rclpy and DDS."""

import signal
from pathlib import Path

import messages
import numpy as np
import pytest
from drives import ROBOT
from messages import get_cells, get_pixels, read_topic

from warnav_perception.bags.reader import Bag
from warnav_perception.bags.serialization import deserialize_record
from warnav_perception.messages import read_header

pytest.importorskip("rclpy", reason="needs ROS 2: .ci/install-ros")

from rcl_interfaces.srv import DescribeParameters, SetParameters
from rclpy.parameter import Parameter
from ros.harness import BEST_EFFORT, LATCHED
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import CompressedImage

CONFIG_PATH = Path(__file__).parents[2] / "config/navigability.yaml"
IMAGE_TOPIC, MASKS_TOPIC = "/camera/image_raw", "/camera/masks"
EMPTY_MASK = ROBOT.render_mask([])


def initialize_inputs(harness):
    """Subscribe to the outputs, and publish the extrinsics, calibration and odometry."""
    harness.subscribe_outputs("mask", "costmap", "heartbeat")
    harness.publish_message("/tf_static", messages.make_extrinsics(ROBOT))
    harness.publish_message("/camera/camera_info", messages.make_camera_info(ROBOT.lens), LATCHED)
    harness.publish_message("/tf", messages.make_odometry(0))
    return harness


def process_frame(harness, seconds, qos=None):
    """Publish odometry and a mask stamped `seconds`, and wait for the heartbeat."""
    heartbeat_count = len(harness.received["heartbeat"])
    harness.publish_message("/tf", messages.make_odometry(seconds))
    harness.publish_message(MASKS_TOPIC, messages.make_image(EMPTY_MASK, seconds), qos)
    harness.wait_until(lambda: len(harness.received["heartbeat"]) > heartbeat_count)


def test_node_outputs_match_offline_run_on_real_bag(start_node, data, kitti_run):
    topic = f"{IMAGE_TOPIC}/compressed"
    harness = start_node("--params-file", CONFIG_PATH, image_topic=topic, use_sim_time=True)
    harness.subscribe_outputs("mask", "costmap", "heartbeat", "overlay")
    with Bag(data / "drives/kitti_08") as bag:
        for record in bag.read_records([topic, "/camera/camera_info", "/tf", "/tf_static"]):
            heartbeat_count = len(harness.received["heartbeat"])
            harness.publish_message(record.topic.name, deserialize_record(record))
            if record.topic.name == topic:
                harness.wait_until(
                    lambda heartbeat_count=heartbeat_count: (
                        len(harness.received["heartbeat"]) > heartbeat_count
                    )
                )
    harness.wait_until(
        lambda: len(harness.received["mask"]) == len(harness.received["overlay"]) == 10
    )

    offline = read_topic(kitti_run / "bag", "/navigability/mask")
    for live_mask, offline_mask in zip(harness.received["mask"], offline, strict=True):
        assert read_header(live_mask) == read_header(offline_mask)
        assert np.array_equal(get_pixels(live_mask), get_pixels(offline_mask))
    offline_grid = read_topic(kitti_run / "bag", "/navigability/costmap")[-1]
    harness.wait_until(
        lambda: read_header(harness.received["costmap"][-1]) == read_header(offline_grid)
    )
    grid = harness.received["costmap"][-1]
    assert grid.info.origin.position.x == offline_grid.info.origin.position.x
    assert np.array_equal(get_cells(grid), get_cells(offline_grid))
    assert "1.65 m above the ground" in harness.log


@pytest.mark.slow
def test_node_processes_only_newest_frame_and_counts_bad_frames(start_node, real_images):
    harness = start_node(backend="cpu", size="1024x576")
    harness.subscribe_outputs("mask")
    rgb = real_images[0][..., ::-1]
    harness.publish_message(IMAGE_TOPIC, messages.make_image(rgb, encoding="32FC1"))
    harness.wait_until(lambda: harness.status and harness.get_diagnostic("bad frames") == "1")
    for index in range(60):
        harness.publish_message(IMAGE_TOPIC, messages.make_image(rgb, index, encoding="rgb8"))
        harness.spin_for(0.002)
    last_stamp = messages.make_stamp(59)
    harness.wait_until(
        lambda: (
            harness.received["mask"]
            and read_header(harness.received["mask"][-1]).stamp == last_stamp
        )
    )
    assert len(harness.received["mask"]) < 40
    harness.wait_until(lambda: int(harness.get_diagnostic("frames skipped for a newer one")) > 0)
    assert harness.get_diagnostic("back end").startswith("cpu")
    assert "depth image" in harness.log
    assert harness.log.count("There is no calibration") == 1, "the log must be throttled"


@pytest.mark.slow
def test_node_connects_to_best_effort_publisher(start_node):
    harness = initialize_inputs(start_node(masks_topic=MASKS_TOPIC))
    process_frame(harness, 1, BEST_EFFORT)
    harness.wait_until(lambda: harness.received["mask"])
    assert np.array_equal(get_pixels(harness.received["mask"][0]), EMPTY_MASK)


@pytest.mark.slow
def test_transform_wait_does_not_block_executor(start_node):
    harness = initialize_inputs(start_node(masks_topic=MASKS_TOPIC, transform_timeout=5))
    harness.publish_message(MASKS_TOPIC, messages.make_image(EMPTY_MASK, 0.05))
    harness.wait_until(lambda: harness.received["mask"])
    for _ in range(40):  # more frames arrive while the first one waits
        harness.publish_message(MASKS_TOPIC, messages.make_image(EMPTY_MASK, 0.06))
        harness.spin_for(0.1)
        if "is stale" in harness.log:
            break
    assert "is stale" in harness.log
    assert not harness.received["costmap"]
    harness.publish_message("/tf", messages.make_odometry(0.1))
    harness.wait_until(lambda: harness.received["costmap"])


@pytest.mark.slow
def test_zero_stamp_is_replaced_by_simulated_time(start_node):
    harness = initialize_inputs(start_node(masks_topic=MASKS_TOPIC, use_sim_time=True))
    clock = Clock()
    clock.clock.sec = messages.START_SECONDS
    harness.publish_message("/clock", clock)
    harness.wait_until(
        lambda: harness.status and harness.received["diagnostics"][-1].header.stamp == clock.clock
    )
    harness.publish_message(MASKS_TOPIC, messages.make_image(EMPTY_MASK, -messages.START_SECONDS))
    harness.wait_until(lambda: harness.received["costmap"])
    assert harness.received["costmap"][0].header.stamp == clock.clock


@pytest.mark.slow
def test_lifecycle_allows_parameter_changes_only_when_unconfigured(start_node):
    def set_range(value):
        change = [Parameter("max_range", value=value).to_parameter_msg()]
        return harness.call_service(SetParameters, "set_parameters", parameters=change).results[0]

    harness = start_node(masks_topic=MASKS_TOPIC, autostart=False, resolution=1)
    harness.wait_for_status("not active")
    assert not harness.change_state("activate")
    (descriptor,) = harness.call_service(
        DescribeParameters, "describe_parameters", names=["max_range"]
    ).descriptors
    assert "maximum range" in descriptor.description
    assert descriptor.additional_constraints == "1 to 200"
    assert "less than or equal to 200" in set_range(500.0).reason
    assert set_range(6).successful

    assert harness.change_state("configure")
    for _ in range(10):
        harness.publish_message(
            "/camera/camera_info", messages.make_camera_info(ROBOT.lens), LATCHED
        )
        harness.spin_for(0.02)
    harness.spin_for(0.2)
    assert harness.change_state("activate")
    harness.wait_for_status("silent")
    assert "lost" not in harness.status.message, "images that an inactive node ignores are not lost"
    process_frame(initialize_inputs(harness), 1)
    harness.wait_until(lambda: harness.received["costmap"])
    assert harness.received["costmap"][0].info.width == 20
    assert "clean up" in set_range(8.0).reason
    assert harness.change_state("deactivate")
    assert harness.change_state("cleanup")
    assert set_range(8.0).successful
    assert harness.change_state("configure")
    assert harness.change_state("inactive_shutdown")


@pytest.mark.parametrize(
    ("parameters", "message"),
    [({"max_rnage": 5}, "nearest is 'max_range'"), ({"model": "absent"}, "no model 'absent'")],
)
def test_invalid_parameter_exits_with_error_message(start_node, parameters, message):
    harness = start_node(**parameters)
    assert harness.process.wait(60) == 1
    assert message in harness.log


@pytest.mark.slow
def test_repeated_sigint_during_inference_exits_zero(start_node, real_images):
    harness = start_node()
    harness.publish_message(IMAGE_TOPIC, messages.make_image(real_images[0]))
    for _ in range(2):
        harness.process.send_signal(signal.SIGINT)
    assert harness.process.wait(60) == 0


@pytest.mark.slow
def test_missing_publisher_is_not_reported_as_image_loss(start_node):
    harness = start_node(masks_topic=MASKS_TOPIC)
    harness.publish_message("/camera/camera_info", messages.make_camera_info(ROBOT.lens), LATCHED)
    harness.node.create_publisher(CompressedImage, f"{MASKS_TOPIC}/compressed", 1)

    def is_topic_suggested():
        harness.publish_message("/camera/camera_info", messages.make_camera_info(ROBOT.lens))
        return harness.status and f"{MASKS_TOPIC}/compressed" in harness.status.message

    harness.wait_until(is_topic_suggested)
    assert "Nothing publishes it" in harness.status.message
    assert "lost" not in harness.status.message
