from dataclasses import replace

import messages
import numpy as np
import pytest
from faults import cases
from faults.test_inputs import CASE_BUILDERS
from perception.test_lidar import (
    kitti_fields,  # noqa: F401
    make_cloud_message,
    make_layout_variants,
)

from warnav_perception.labels import l5
from warnav_perception.messages import Header
from warnav_perception.sensors.clouds import read_field
from warnav_perception.sensors.message_builders import build_header_message


@pytest.mark.slow
@pytest.mark.parametrize("topic", CASE_BUILDERS)
def test_node_gives_expected_result_for_each_camera_input(start_node, real_images, topic):
    camera_cases = CASE_BUILDERS[topic](real_images[0])
    harness = start_node(image_topic=topic, use_sim_time=True, **cases.SETTINGS)
    harness.subscribe_outputs("mask", "costmap", "heartbeat")
    static_transforms = messages.MessageSpec(
        "tf2_msgs/TFMessage",
        transforms=[spec.fields["transforms"][0] for spec in cases.STATIC_TRANSFORMS],
    )
    harness.publish_message("/tf_static", static_transforms)
    for case, (calibration, frame) in zip(
        camera_cases, cases.generate_entries(camera_cases, topic), strict=True
    ):
        heartbeat_count = len(harness.received["heartbeat"])
        harness.publish_message(calibration[0], calibration[2])
        harness.spin_for(0.1)
        harness.publish_message(topic, frame[2])
        if case.expected_error:
            harness.wait_until(lambda case=case: case.expected_error in harness.log)
        else:
            harness.wait_until(
                lambda heartbeat_count=heartbeat_count: (
                    len(harness.received["heartbeat"]) > heartbeat_count
                )
            )
    harness.spin_for(0.2)
    outputs = (harness.received[name] for name in ("mask", "costmap", "heartbeat"))
    cases.check_outputs(camera_cases, *outputs, harness.log)


@pytest.mark.slow
def test_node_and_cli_give_same_result_for_each_lidar_input(
    start_node,
    warnav,
    kitti_fields,  # noqa: F811
    tmp_path,
):
    xyz, point_count = {axis: kitti_fields[axis] for axis in "xyz"}, len(kitti_fields["x"])
    with_invalid_points = {
        name: np.r_[values, np.float32([np.nan, 0])] for name, values in kitti_fields.items()
    }
    integer_intensity = kitti_fields | {
        "intensity": (255 * kitti_fields["intensity"]).round().astype(np.uint8)
    }
    valid_clouds = [
        make_cloud_message(kitti_fields),
        *make_layout_variants(kitti_fields),
        make_cloud_message(with_invalid_points),
        make_cloud_message(integer_intensity),
        make_cloud_message(xyz),
    ]
    invalid_clouds = {
        "LiDAR is blind": make_cloud_message({axis: values[:0] for axis, values in xyz.items()}),
        "lacks x, y or z": make_cloud_message({"x": kitti_fields["x"]}),
        "too short": replace(valid_clouds[0], data=valid_clouds[0].data[:999]),
    }
    clouds = [*invalid_clouds.values(), *valid_clouds]
    for index, message in enumerate(clouds):
        message.header = messages.build_message(
            build_header_message(Header(messages.make_stamp(index), "lidar"))
        )
    extrinsics = messages.make_transform("base_link", "lidar", (0, 0, 1.73))

    harness = start_node(sensor="lidar", fixed_frame="base_link", use_sim_time=True, threads=1)
    harness.subscribe_outputs("points", "heartbeat")
    harness.publish_message("/tf_static", extrinsics)
    for cause, message in invalid_clouds.items():
        harness.publish_message("/lidar/points", message)
        harness.wait_until(lambda cause=cause: cause in harness.log)
    for expected_count, message in enumerate(valid_clouds, 1):
        harness.publish_message("/lidar/points", message)
        harness.wait_until(
            lambda expected_count=expected_count: (
                len(harness.received["heartbeat"])
                == len(harness.received["points"])
                == expected_count
            )
        )
    labels = [read_field(message, "label") for message in harness.received["points"]]
    agreement = [np.mean(variant[:point_count] == labels[0]) for variant in labels]
    assert agreement[:5] == [1] * 5
    assert (labels[4][point_count:] == 255).all()
    assert agreement[5] > 0.995
    assert np.mean(l5.is_navigable(labels[6]) == l5.is_navigable(labels[0])) > 0.97

    entries = [
        ("/points", index, messages.to_message_spec(message))
        for index, message in enumerate(clouds)
    ]
    bag = messages.write_bag(tmp_path / "in", [("/tf_static", 0, extrinsics), *entries])
    options = ("--set", "fixed_frame=base_link", "--set", "threads=1", "--out", tmp_path / "out")
    exit_code, _, stderr = warnav("run", bag, *options)
    assert (exit_code, [cause in stderr for cause in invalid_clouds]) == (0, [True] * 3)
    recorded = messages.read_topic(tmp_path / "out/bag", "/navigability/points")
    offline_labels = [read_field(message, "label").tobytes() for message in recorded]
    assert offline_labels == [live_labels.tobytes() for live_labels in labels]
