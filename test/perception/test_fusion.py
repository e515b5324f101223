"""Fusion of ground-truth camera masks with the geometry from a LiDAR or a depth camera."""

import json
import struct
from dataclasses import replace

import cv2
import messages
import numpy as np
import pytest
from drives import ROBOT, Drive, sample_rectangle
from messages import read_topic
from scans import FLAT_TERRAIN, Grass, Lidar, make_step_terrain
from scenes import Box, Cylinder, make_crater, make_person

from warnav_perception.errors import WarnavError
from warnav_perception.labels import l5
from warnav_perception.messages import Header
from warnav_perception.sensors.depth import decode_depth, normalize_depth
from warnav_perception.sensors.message_builders import build_cloud_message
from warnav_perception.settings import CAMERA, DEPTH, LIDAR

LIDAR_SIMULATOR = Lidar(48, (-25, 8), 1.6)
ROCK, WATER = Cylinder(7, 1, 0.3, 0.5), make_crater(7, -1, 0.7)


class FusedDrive(Drive):
    """A Drive with a LiDAR as well as the camera."""

    def __init__(self, **settings):
        super().__init__(sensor="fused", **settings)
        self.add_transform(
            messages.make_transform("base_link", "lidar", (0, 0, LIDAR_SIMULATOR.height)),
            static=True,
        )

    def observe_scan(self, objects, x=0.0, time_step=0.05, terrain=FLAT_TERRAIN):
        """Advance by `time_step` (s), process a scan of `objects`, and return the costmap."""
        self.time += time_step
        self.add_transform(messages.make_odometry(self.time, x))
        points, self.true_labels = LIDAR_SIMULATOR.simulate_scan(
            objects, terrain, x, round(100 * self.time)
        )
        message = build_cloud_message(Header(messages.make_stamp(self.time), "lidar"), points)
        result = self.label_message(LIDAR, message)
        self.labeled_scan = result.labeled_frame
        return self.map_result(result)


def test_obstacle_from_one_sensor_is_not_cleared_by_the_other():
    drive = FusedDrive()
    for _ in range(4):
        drive.observe_scene([WATER])
        costmap = drive.observe_scan([ROCK])
    for _ in range(5):  # the camera is lost
        costmap = drive.observe_scan([ROCK], time_step=0.2)
    assert drive.get_lost_roles(drive.time) == [CAMERA]
    assert (costmap.get_costs(sample_rectangle((6.7, 7.3), (-1.3, -0.7))) >= 90).all()

    costmap = drive.observe_scene([WATER], time_step=0.2, repeat=5)  # now the LiDAR is lost
    assert drive.get_lost_roles(drive.time) == [LIDAR]
    assert ROCK.compute_distance(costmap.get_lethal_points()).min() == 0


@pytest.mark.parametrize("is_odometry_late", [False, True])
def test_label_fusion_compensates_motion_and_respects_occlusion(is_odometry_late):
    # Only the camera can classify a pedestrian this thin.
    pedestrian = replace(make_person(6, 0.6), radius=0.12, top=1.2)
    wall = Box((9, 9.3), (-3, 3), 2.0)
    drive = FusedDrive()
    if is_odometry_late:  # it arrives after the image is labelled
        result = drive.label_message(
            CAMERA, messages.make_image(ROBOT.render_mask([pedestrian, wall]))
        )
        drive.add_transform(messages.make_odometry(0))
        drive.map_result(result)
    else:
        drive.observe_scene([pedestrian, wall])
    drive.observe_scan([pedestrian, wall], x=0.9, time_step=0.1)
    labels = drive.labeled_scan.point_labels
    assert np.mean(labels[drive.true_labels == l5.PEDESTRIAN] == l5.PEDESTRIAN) > 0.9
    assert np.mean(labels[drive.true_labels == l5.BACKGROUND] == l5.PEDESTRIAN) < 0.003


@pytest.mark.parametrize(
    "encoding", ["16UC1", "32FC1", "png", "16UC1; compressedDepth", "32FC1; compressedDepth png"]
)
def test_decode_depth_supports_each_encoding(encoding):
    meters = np.linspace(0.5, 9, 40 * 60, dtype=np.float32).reshape(40, 60)
    meters[0, :3] = 0
    millimeters = (1000 * meters).round().astype("<u2")
    if encoding == "16UC1":
        message = messages.make_image(millimeters)
    elif encoding == "32FC1":
        message = messages.make_image(
            np.where(meters, meters, np.float32(np.nan)), encoding=encoding
        )
    else:
        scale, offset = 10100.0, -1009.0
        with np.errstate(divide="ignore"):
            values = np.where(meters, scale / meters + offset, 0).round().astype("<u2")
        png = cv2.imencode(".png", values if "32" in encoding else millimeters)[1].tobytes()
        message = messages.make_compressed_image(
            struct.pack("<iff", 0, scale, offset) * ("Depth" in encoding) + png, encoding
        )
    assert np.allclose(
        normalize_depth(decode_depth(messages.build_message(message))), meters, atol=0.005
    )


def test_depth_detects_step_labeled_as_road():
    drive = Drive(depth_topic="/depth")
    rays = ROBOT.rotation.apply(ROBOT.lens.rays)
    with np.errstate(divide="ignore"):
        lower, upper = ((top - ROBOT.height) / np.minimum(rays[:, 2], -1e-9) for top in (0, 0.35))
        face = (6 - ROBOT.forward) / rays[:, 0]
    depth = np.where(lower < face, lower, np.maximum(face, upper)).astype(np.float32)
    costmap = observe_with_depth(drive, depth.reshape(ROBOT.lens.size[::-1]))
    assert not drive.get_lost_roles(0.1)
    assert (costmap.get_costs(sample_rectangle((3, 5.5), (-1, 1))) == 0).all()
    assert (
        (costmap.get_costs(sample_rectangle((5.9, 6.2), (-1, 1), 0.1)).reshape(-1, 20) == 100)
        .any(0)
        .all()
    )
    drive.observe_scene([], time_step=0.6)
    assert drive.get_lost_roles(drive.time) == [DEPTH]


def render_flat_ground_depth(drive):
    rays = ROBOT.rotation.apply(ROBOT.lens.rays)
    depth = (-ROBOT.height / np.minimum(rays[:, 2], -1e-9)).clip(0, 200).astype(np.float32)
    return depth.reshape(drive.robot.lens.size[::-1])


def observe_with_depth(drive, depth):
    image = messages.make_image(depth, 0.1, encoding="32FC1")
    drive.add_auxiliary_image(DEPTH, image)
    return drive.observe_scene([])


def test_too_near_depth_prevents_low_cost():
    drive = Drive(depth_topic="/depth")
    depth = render_flat_ground_depth(drive)
    depth[:, 220:420] = -np.inf
    costmap = observe_with_depth(drive, depth)
    assert not np.isin(costmap.get_costs(sample_rectangle((3, 8), (-0.3, 0.3))), range(81)).any()
    assert (costmap.get_costs(sample_rectangle((5, 6), (1.8, 2))) == 0).all()
    covered = observe_with_depth(Drive(depth_topic="/depth"), np.full_like(depth, -np.inf))
    assert not np.isin(covered.cells, range(81)).any()


def test_rectified_depth_with_distorted_image_is_rejected():
    distorted_robot = replace(ROBOT, lens=replace(ROBOT.lens, d=(-0.1, 0, 0, 0, 0)))
    drive = Drive(distorted_robot, depth_topic="/depth_registered/image_rect")
    with pytest.raises(WarnavError, match="Set image_topic to the rectified"):
        observe_with_depth(drive, render_flat_ground_depth(drive))


def test_camera_does_not_clear_cells_beyond_drop():
    beyond_drop = sample_rectangle((8.6, 15), (-1, 1))
    fused, drive = FusedDrive(), Drive(depth_topic="/depth")
    fused.observe_scan([], terrain=make_step_terrain(7, -50))
    assert not np.isin(fused.observe_scene([]).get_costs(beyond_drop), range(81)).any()

    rays = ROBOT.rotation.apply(ROBOT.lens.rays)
    upper, lower = ((floor - ROBOT.height) / np.minimum(rays[:, 2], -1e-9) for floor in (0, -10))
    depth = np.where(upper * rays[:, 0] < 6, upper, lower).clip(0, 200).astype(np.float32)
    costmap = observe_with_depth(drive, depth.reshape(ROBOT.lens.size[::-1]))
    assert not np.isin(costmap.get_costs(sample_rectangle((6.5, 15), (-1, 1))), range(81)).any()


def test_sensor_on_different_clock_is_reported_lost():
    drive = FusedDrive(fixed_frame="base_link")
    drive.observe_scene([], time_step=1000)
    drive.observe_scan([], time_step=-999)
    assert drive.get_lost_roles(drive.time) == [CAMERA]


def measure_missed_hazard_rate(warnav, tmp_path, *arguments):
    """Return the fraction of hazard cells that get a low cost, as `warnav eval` reports it."""
    assert warnav("eval", *arguments, "--json", tmp_path / "r.json", "--force")[0] == 0
    return json.loads((tmp_path / "r.json").read_text())["costmap"]["hazard_cheap_rate"]


@pytest.mark.slow
def test_fusion_has_lower_missed_hazard_rate_than_single_sensor(warnav, data, tmp_path):
    rgb, lidar, fused = (
        measure_missed_hazard_rate(warnav, tmp_path, data / "drives/kitti_08", "--sensor", sensor)
        for sensor in ("rgb", "lidar", "fused")
    )
    assert fused < min(rgb, lidar)


@pytest.mark.parametrize(("allow_degraded", "expected_heartbeat_count"), [(False, 12), (True, 18)])
def test_heartbeat_stops_on_sensor_loss_unless_degraded_mode_is_allowed(
    warnav, tmp_path, allow_degraded, expected_heartbeat_count
):
    mask, extrinsics = (
        ROBOT.render_mask([]),
        messages.make_transform("base_link", "lidar", (0, 0, LIDAR_SIMULATOR.height)),
    )
    entries = [("/tf_static", 0, extrinsics), ("/tf_static", 0, messages.make_extrinsics(ROBOT))]
    entries += [("/camera_info", 0, messages.make_camera_info(ROBOT.lens))]
    for index, seconds in enumerate(np.arange(12) * 0.3):
        entries += [
            ("/tf", seconds, messages.make_odometry(seconds)),
            ("/masks", seconds, messages.make_image(mask, seconds)),
        ]
        if index < 6:
            scan = build_cloud_message(
                Header(messages.make_stamp(seconds), "lidar"),
                LIDAR_SIMULATOR.simulate_scan(seed=index)[0],
            )
            entries.append(("/points", seconds + 0.01, scan))
    bag = messages.write_bag(tmp_path / "in", entries)
    options = (
        "--sensor",
        "fused",
        "--masks",
        "/masks",
        "--set",
        f"heartbeat_when_degraded={allow_degraded}",
    )
    _, stdout, stderr = warnav("run", bag, *options, "--out", tmp_path / "out")
    assert "12 frames and 6 scans gave 12 masks, 6 labelled clouds and 18 costmaps" in stdout
    assert "5 of 12 frames gave a costmap without the LiDAR" in stderr
    assert (
        len(read_topic(tmp_path / "out/bag", "/navigability/heartbeat")) == expected_heartbeat_count
    )


@pytest.mark.parametrize("frame_id", ["base_link", "odom"])
def test_cloud_outside_sensor_frame_is_rejected(frame_id):
    drive = FusedDrive()
    drive.add_transform(messages.make_odometry(0))
    points = LIDAR_SIMULATOR.simulate_scan()[0] + np.float32([0, 0, LIDAR_SIMULATOR.height])
    message = messages.build_message(
        build_cloud_message(Header(messages.make_stamp(0), frame_id), points)
    )
    result = drive.label_message(LIDAR, message)
    with pytest.raises(WarnavError, match="own frame"):
        drive.map_result(result)


@pytest.mark.parametrize("seed", range(4))
def test_air_beyond_cliff_is_never_low_cost_with_depth(seed):
    rng, drive = np.random.default_rng(seed), Drive(depth_topic="/depth")
    edge_x, floor_z = rng.uniform(4, 6), rng.choice([-1.5, -12, -40])
    rays = ROBOT.rotation.apply(ROBOT.lens.rays)
    upper, lower = ((z - ROBOT.height) / np.minimum(rays[:, 2], -1e-9) for z in (0, floor_z))
    for x in np.arange(0, edge_x - 0.6, rng.uniform(0.3, 0.5)):
        depth = np.where(x + ROBOT.forward + upper * rays[:, 0] < edge_x, upper, lower).clip(0, 200)
        depth = depth.astype(np.float32).reshape(ROBOT.lens.size[::-1])
        drive.add_auxiliary_image(
            DEPTH, messages.make_image(depth, drive.time + 0.2, encoding="32FC1")
        )
        costmap = drive.observe_scene([], x, time_step=0.2)
        air = sample_rectangle((edge_x + 0.1, edge_x + 1), (-1, 1))
        assert not np.isin(costmap.get_costs(air), range(51)).any(), x
    assert (costmap.get_costs(sample_rectangle((2.5, edge_x - 0.5), (-0.5, 0.5))) == 0).all()


@pytest.mark.slow
def test_camera_labels_make_grass_passable():
    lethal_counts = []
    for label in (l5.DRIVABLE, l5.BACKGROUND):
        drive, grass = FusedDrive(), Grass((5, 9), 0.35, 0.6)
        mask = ROBOT.render_mask([Box((4.8, 30), (-30, 30), 0.0, label)])
        for x in np.arange(0, 1.5, 0.15):
            drive.time += 0.05
            drive.add_transform(messages.make_odometry(drive.time, x))
            drive.process_mask(mask)
            costmap = drive.observe_scan([grass], x)
        lethal_counts.append(
            (costmap.get_costs(sample_rectangle((5, 9), (-1, 1), 0.1)) == 100).sum()
        )
    assert lethal_counts[0] <= 8
    assert lethal_counts[1] > 100
