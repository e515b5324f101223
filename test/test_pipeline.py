"""The pipeline as a library: arrays, calibration and poses, with no ROS message."""

import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import rigs
from rigs import CAMERAS, HAZARDS, LIDARS

from warnav_perception import errors
from warnav_perception.inference.backends.verification import create_test_image
from warnav_perception.labels import l5
from warnav_perception.pipeline import (
    Camera,
    CameraFrame,
    Cloud,
    LidarFrame,
    Pipeline,
    make_optical_pose,
    make_pose,
)
from warnav_perception.settings import Settings

LIBRARY_PAGE = Path(__file__).parents[1] / "docs/library.md"
PERIOD_NS = 100_000_000


def make_camera_frame(name, **fields):
    robot = CAMERAS[name]
    defaults = {
        "stamp_ns": PERIOD_NS,
        "sensor_name": name,
        "mask": rigs.measure_scene(name, 0.0),
        "intrinsics": Camera(robot.lens.size, (robot.lens.focal,) * 2, tuple(robot.lens.k[:2, 2])),
        "extrinsics": make_pose((robot.forward, 0, robot.height), robot.rotation.as_quat()),
        "robot_pose": np.eye(4),
    }
    return CameraFrame(**defaults | fields)


def make_lidar_frame(name, points):
    position = (rigs.LIDAR_OFFSETS[name], 0, rigs.LIDAR_HEIGHT)
    extrinsics = make_pose(position, LIDARS[name].rotation.as_quat())
    return LidarFrame(
        stamp_ns=PERIOD_NS,
        sensor_name=name,
        cloud=Cloud(points),
        extrinsics=extrinsics,
        robot_pose=np.eye(4),
    )


def make_mask_pipeline(**settings):
    return Pipeline(Settings(cameras=list(CAMERAS), masks_topic="given", max_range=10, **settings))


def test_arrays_of_two_cameras_give_masks_and_one_costmap():
    pipeline = make_mask_pipeline()
    for name, expected_lost in (("front", ["rear"]), ("rear", [])):
        labeled_image, costmap = pipeline.process_image(make_camera_frame(name))
        assert np.array_equal(labeled_image.mask, rigs.measure_scene(name, 0.0))
        lost_streams = pipeline.get_lost_streams(PERIOD_NS)
        assert [stream.sensor_name for stream in lost_streams] == expected_lost
        assert pipeline.allows_heartbeat(lost_streams) == (not expected_lost)
    distances = [HAZARDS[name].compute_distance(costmap.get_lethal_points()) for name in CAMERAS]
    assert np.min(distances, axis=1).tolist() == [0, 0]
    assert np.min(distances, axis=0).max() < 0.3


def test_one_camera_cannot_clear_hazard_that_another_marked():
    pipeline, water = make_mask_pipeline(), HAZARDS["front"]
    pipeline.process_image(make_camera_frame("front"))
    clear_view = make_camera_frame(
        "front", sensor_name="rear", mask=CAMERAS["front"].render_mask([])
    )
    for index in range(2, 8):
        _, costmap = pipeline.process_image(replace(clear_view, stamp_ns=index * PERIOD_NS))
    assert water.compute_distance(costmap.get_lethal_points()).min() == 0


def test_grid_stays_still_for_cameras_at_both_ends_of_long_vehicle():
    pipeline, origins = make_mask_pipeline(), []
    for index in range(1, 4):
        for name, forward, yaw in (("front", 6.1, 0), ("rear", -0.5, np.pi)):
            extrinsics = make_optical_pose(forward, 1.2, 0.3, yaw=yaw)
            frame = make_camera_frame(name, stamp_ns=index * PERIOD_NS, extrinsics=extrinsics)
            origins.append(pipeline.process_image(frame)[1].geometry.origin)
    assert len(set(origins[1:])) == 1


def test_each_camera_labels_returns_in_its_view():
    pipeline = make_mask_pipeline(lidars=list(LIDARS))
    for name in CAMERAS:
        pipeline.label_image(make_camera_frame(name))
    for lidar_name, camera_name in (("nose", "front"), ("tail", "rear")):
        points = rigs.measure_scene(lidar_name, 0.0)[0].astype(float)
        frame = make_lidar_frame(lidar_name, points)
        labels = pipeline.process_scan(frame)[0].point_labels
        ground_points = points @ frame.extrinsics[:2, :3].T + frame.extrinsics[:2, 3]
        in_water = replace(HAZARDS[camera_name], radius=0.4).compute_distance(ground_points) == 0
        assert in_water.sum() > 10
        assert (labels[in_water] == l5.BACKGROUND).all()


def test_float64_depth_array_marks_step_that_mask_calls_road():
    robot, pipeline = CAMERAS["front"], Pipeline(Settings(masks_topic="given", max_range=10))
    rays = robot.rotation.apply(robot.lens.rays)
    lower, upper = ((top - robot.height) / np.minimum(rays[:, 2], -1e-9) for top in (0, 0.4))
    face = (5 - robot.forward) / rays[:, 0]
    depth = np.where(lower < face, lower, np.maximum(face, upper)).reshape(robot.lens.size[::-1])
    frame = make_camera_frame("front", sensor_name="", mask=robot.render_mask([]), depth=depth)
    costs = pipeline.process_image(frame)[1].get_costs([(4, 0), (4.95, 0), (5.05, 0)])
    assert (costs[0], costs.max()) == (0, 100)


@pytest.mark.slow
def test_cameras_share_network_unless_model_parameters_differ():
    settings = Settings(
        cameras=["a", "b", "c"], size="64x64", precision="fp32", c={"size": "96x64"}
    )
    networks = Pipeline(settings).labelers.network_by_sensor
    assert networks["a"] is networks["b"] is not networks["c"]


@pytest.mark.parametrize(
    ("fields", "error_class", "expected_text"),
    [
        ({"sensor_name": ""}, errors.ConfigError, "sensor_name to one of: front, rear"),
        ({"sensor_name": "side"}, errors.ConfigError, "no camera named 'side'"),
        ({"mask": None}, errors.InvalidDataError, "either an image or a mask"),
        ({"mask": np.zeros((200, 320))}, errors.InvalidDataError, "float64 with shape"),
        ({"mask": np.full((200, 320), -1)}, errors.LabelError, "holds -1"),
        ({"mask": None, "image": np.zeros((200, 320), np.uint8)}, errors.InvalidDataError, "x 3"),
        ({"mask": None, "image": create_test_image((320, 200))}, errors.ConfigError, "no model"),
        ({"mask": np.zeros((100, 320), int)}, errors.CalibrationSizeError, "320x100"),
        ({"intrinsics": None}, errors.MissingCalibrationError, "no intrinsics"),
        ({"intrinsics": np.eye(3)}, errors.CalibrationError, "must be a Camera"),
        ({"intrinsics": Camera((320, 200), (0, 0), (160, 100))}, errors.CalibrationError, "focal"),
        ({"extrinsics": None}, errors.MissingExtrinsicsError, "no extrinsics"),
        ({"extrinsics": make_pose((0, 0, 1))}, errors.SensorFrameError, "body axes"),
        ({"robot_pose": None}, errors.MissingOdometryError, "no robot_pose"),
        ({"robot_pose": np.eye(3)}, errors.InvalidDataError, "robot_pose must be"),
        ({"robot_pose": make_pose((1, 2, 0)).T}, errors.InvalidDataError, "robot_pose must be"),
        ({"robot_pose": np.diag([1.0, -1, 1, 1])}, errors.InvalidDataError, "robot_pose must be"),
        ({"robot_pose": make_pose((np.nan, 0, 0))}, errors.InvalidDataError, "robot_pose must be"),
        ({"stamp_ns": 0.1}, errors.InvalidDataError, "stamp_ns must be an integer"),
    ],
)
def test_invalid_frame_raises_specific_error_and_leaves_pipeline_usable(
    fields, error_class, expected_text
):
    pipeline = make_mask_pipeline()
    with pytest.raises(error_class, match=expected_text):
        pipeline.process_image(make_camera_frame("front", **fields))
    assert len(pipeline.process_image(make_camera_frame("front"))[1].get_lethal_points())


def test_cloud_of_wrong_shape_is_rejected():
    with pytest.raises(errors.InvalidDataError, match="N x 3"):
        make_lidar_frame("nose", np.zeros((100, 4)))


def test_pipeline_imports_no_ros_bag_or_renderer_library():
    script = "import sys, warnav_perception.pipeline; print(*sys.modules)"
    modules = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "numpy" in modules
    assert not {"rclpy", "rosbags", "mcap", "mitsuba", "torch"} & {*modules}


@pytest.mark.parametrize("example_count", [1, 2])
def test_examples_of_library_page_run(tmp_path, monkeypatch, example_count):
    monkeypatch.chdir(tmp_path)
    cv2.imwrite("street.jpg", create_test_image((640, 360)))
    points = rigs.measure_scene("nose", 0.0)[0]
    np.column_stack([points, np.ones(len(points))]).astype("<f4").tofile("scan.bin")
    examples, variables = re.findall(r"```python\n(.*?)```", LIBRARY_PAGE.read_text(), re.S), {}
    assert len(examples) == 2
    exec("\n".join(examples[:example_count]), variables)
    assert variables["labeled_image"].mask.shape == (360, 640)
    assert variables["costmap"].get_costs((5, 0)) != -1
