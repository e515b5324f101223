"""Each sensor mode under real rclpy: equality with `warnav run`, and the loss of a sensor."""

import numpy as np
import pytest
from messages import get_cells, read_topic

from warnav_perception.bags.reader import Bag
from warnav_perception.bags.serialization import deserialize_record
from warnav_perception.messages import NANOSECONDS, read_header

pytest.importorskip("rclpy", reason="needs ROS 2: .ci/install-ros")

from diagnostic_msgs.msg import DiagnosticStatus

IMAGE_TOPIC, POINTS_TOPIC = "/camera/image_raw", "/lidar/points"
NIR_TOPIC, DEPTH_TOPIC = "/camera/nir", "/camera/depth"
# By mode: the settings, the input topics, and the status after the last topic stops.
MODES = {
    "lidar": ({"sensor": "lidar"}, [POINTS_TOPIC], "The LiDAR is silent"),
    "fused": ({"sensor": "fused"}, [IMAGE_TOPIC, POINTS_TOPIC], "The LiDAR is silent"),
    "depth": (
        {"depth_topic": DEPTH_TOPIC},
        [IMAGE_TOPIC, DEPTH_TOPIC],
        "The depth camera has no image",
    ),
    "rgbn": (
        {"sensor": "rgbn", "nir_topic": NIR_TOPIC},
        [IMAGE_TOPIC, NIR_TOPIC],
        "The NIR camera has no image",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
def test_node_outputs_match_offline_run_and_lost_sensor_is_reported(
    start_node, warnav, drive, rgbn_model, tmp_path, mode
):
    settings, topics, expected_status = MODES[mode]
    settings = settings | {"size": "160x96", "transform_timeout": 1.0, "threads": 1}
    settings |= {"model": rgbn_model} if mode == "rgbn" else {}
    # No /clock is published, so the node's time does not advance and no frame is late.
    harness = start_node(use_sim_time=True, **settings)
    options = [part for name, value in settings.items() for part in ("--set", f"{name}={value}")]
    assert warnav("run", drive, "--out", tmp_path / "run", *options)[0] == 0
    harness.subscribe_outputs("mask", "points", "costmap", "heartbeat")

    def publish_and_wait(topic, message, expect_costmap):
        costmap_count = len(harness.received["costmap"])
        harness.publish_message(topic, message)
        stamp = read_header(message).stamp if expect_costmap else None
        grids = harness.received["costmap"]
        harness.wait_until(
            lambda: (
                not expect_costmap
                or stamp in [read_header(grid).stamp for grid in grids[costmap_count:]]
            )
        )

    rig_topics = ["/tf", "/tf_static"] + ["/camera/camera_info"] * (IMAGE_TOPIC in topics)
    with Bag(drive) as bag:
        inputs = [
            (record.topic.name, deserialize_record(record))
            for record in bag.read_records(rig_topics + topics)
        ]
    for topic, message in inputs:
        harness.connect_publisher(topic, message)
    # DDS does not order messages across topics, so the calibration and the odometry go first.
    for topic, message in inputs:
        if topic in rig_topics:
            harness.publish_message(topic, message)
    harness.spin_for(1)
    for topic, message in (entry for entry in inputs if entry[0] in topics):
        publish_and_wait(
            topic, message, expect_costmap=topic in (topics if mode == "fused" else topics[-1:])
        )

    for name in ("mask", "points"):
        offline = read_topic(tmp_path / "run/bag", f"/navigability/{name}")
        harness.wait_until(
            lambda name=name, offline=offline: len(harness.received[name]) == len(offline)
        )
        expected = [bytes(message.data) for message in offline]
        assert [bytes(message.data) for message in harness.received[name]] == expected
    offline_grid = read_topic(tmp_path / "run/bag", "/navigability/costmap")[-1]
    assert np.array_equal(get_cells(harness.received["costmap"][-1]), get_cells(offline_grid))
    last_stamp = read_header(offline_grid).stamp
    harness.wait_until(lambda: read_header(harness.received["heartbeat"][-1]).stamp == last_stamp)

    # Stop publishing the last topic. The camera, if there is one, continues.
    image = next((message for name, message in reversed(inputs) if name == IMAGE_TOPIC), None)
    odometry = next(message for name, message in reversed(inputs) if name == "/tf")
    seconds = last_stamp // NANOSECONDS
    while not (
        harness.status
        and expected_status in harness.status.message
        and seconds > last_stamp // NANOSECONDS + 1
    ):
        seconds += 1
        assert seconds < last_stamp // NANOSECONDS + 100, harness.status
        odometry.transforms[0].header.stamp.sec = seconds
        harness.publish_message("/tf", odometry)
        if image:
            image.header.stamp.sec = seconds
            publish_and_wait(IMAGE_TOPIC, image, expect_costmap=True)
        harness.spin_for(0.1)
    expect_heartbeat = mode == "rgbn"
    assert (read_header(harness.received["heartbeat"][-1]).stamp > last_stamp) == expect_heartbeat
    assert not expect_heartbeat or DiagnosticStatus.WARN in [
        report.status[0].level
        for report in harness.received["diagnostics"]
        if expected_status in report.status[0].message
    ]
