"""Simulating a drive along a world's route, and recording it as a bag with ground truth."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
from tqdm import tqdm

from warnav_perception.arrays import Array, Pose, Size
from warnav_perception.bags.writer import open_bag_writer
from warnav_perception.files import write_atomically
from warnav_perception.mapping.grid import UNKNOWN
from warnav_perception.messages import NANOSECONDS, Header, MessageSpec
from warnav_perception.sensors.message_builders import (
    build_camera_info_message,
    build_cloud_message,
    build_grid_message,
    build_image_message,
    build_transforms_message,
)
from warnav_perception.sensors.segmentation import resize_labels
from warnav_perception.simulation.features import DRIFT, SWEEP, check_features, select_features
from warnav_perception.simulation.ground import BOUNDS_MAX, BOUNDS_MIN, ROUTE_LENGTH, sample_raster
from warnav_perception.simulation.lidar import LidarSimulator, RenderedScan, compute_velocity
from warnav_perception.simulation.odometry import DriftingOdometry
from warnav_perception.simulation.platform import Platform
from warnav_perception.simulation.renderer import Renderer
from warnav_perception.simulation.weather import Weather
from warnav_perception.simulation.world import ROBOT_SPEED, World

FRAME_RATE_HZ = 10
MAX_DURATION_S = ROUTE_LENGTH / ROBOT_SPEED
START_STAMP_NS = 1_000_000_000 * NANOSECONDS
CAMERA_FRAME, LIDAR_FRAME = "camera_optical", "lidar"
GRID_RESOLUTION = 0.1  # m per cell of the ground truth grid
CLASS_COSTS = np.array([100, 0, 25, 100, 100], np.int8)  # ground truth cost by L5 id
MAX_DEPTH = 40.0  # m; the depth image is 0 beyond this
EXTRA_SENSORS = ("nir", "depth", "lidar")


@dataclass(frozen=True)
class SimulationConfig:
    """The options of a simulated drive or dataset."""

    seed: int = 0
    weather: str | None = None
    """One of WEATHER_CONDITIONS. None means clear for a drive, and a random mix for a dataset."""
    duration_s: float = 10.0
    image_size: Size = (640, 360)
    extra_sensors: tuple[str, ...] = EXTRA_SENSORS
    """The sensors that a drive simulates in addition to the color camera."""
    features: tuple[str, ...] = ()
    """Names from `features.FEATURES`, "all", or "random" for a subset that the seed selects."""

    def __post_init__(self) -> None:
        check_features(self.features)


def simulate_drive(config: SimulationConfig, bag_path: Path) -> int:
    """Write a bag of a drive at ROBOT_SPEED along the route, and return its frame count."""
    simulator = DriveSimulator(config)
    ground, frame_count = simulator.world.ground, max(1, round(config.duration_s * FRAME_RATE_HZ))
    with write_atomically(bag_path) as temporary_path, open_bag_writer(temporary_path) as writer:
        writer.write_message("/tf_static", START_STAMP_NS, simulator.build_extrinsics_message())
        for frame_index in tqdm(range(frame_count), "simulating", unit="frame", disable=None):
            stamp_ns = START_STAMP_NS + frame_index * NANOSECONDS // FRAME_RATE_HZ
            route_x = ROBOT_SPEED * (frame_index / FRAME_RATE_HZ)
            position, next_position = ground.get_route_points([route_x, route_x + 0.01])
            heading = float(np.arctan2(*(next_position - position)[::-1]))
            simulator.move_robot(ground.compute_vehicle_pose(position, heading), stamp_ns)
            for topic, message in simulator.generate_messages():
                writer.write_message(topic, stamp_ns, message)
            simulator.world.advance_pedestrians(1 / FRAME_RATE_HZ, position)
    return frame_count


class DriveSimulator:
    """Generates the sensor data and the ground truth of a robot that moves through one world.

    Call `move_robot` before each frame.
    """

    def __init__(self, config: SimulationConfig) -> None:
        self._seed, self._extra_sensors = config.seed, config.extra_sensors
        self.features = select_features(config.features, config.seed)
        self.world = World(config.seed, self.features)
        self.platform = Platform.from_seed(config.seed, config.image_size, self.features)
        self.renderer = Renderer(self.world)
        self.lidar = LidarSimulator(self.renderer, self.features)
        self.weather = Weather.from_seed(config.seed, config.weather or "clear")
        self._odometry = DriftingOdometry(config.seed)
        self._has_moved = False
        self.pose: Pose = np.eye(4)
        """The true pose of `base_link` in the world."""
        self.stamp_ns = START_STAMP_NS
        self.velocity: Array = np.zeros(6)
        """The true `compute_velocity` between the last two poses, and zero at the first."""

    @property
    def world_in_odom(self) -> Pose:
        """The transform of true coordinates to `odom`, which is the identity without drift."""
        return self._odometry.world_in_odom

    @property
    def odometry_pose(self) -> Pose:
        """The pose of `base_link` in `odom`."""
        pose: Pose = self.world_in_odom @ self.pose
        return pose

    def move_robot(self, pose: Pose, stamp_ns: int) -> None:
        """Put `base_link` at the true `pose` at `stamp_ns`, which must increase with each call."""
        if self._has_moved:
            duration_s = (stamp_ns - self.stamp_ns) / NANOSECONDS
            self.velocity = compute_velocity(self.pose, pose, duration_s)
            if DRIFT in self.features:
                self._odometry.integrate_motion(self.pose, pose)
        self.pose, self.stamp_ns, self._has_moved = pose, stamp_ns, True
        self.renderer.update_scene()

    def render_scan(self) -> RenderedScan:
        """Return the LiDAR sweep that ends at the current stamp."""
        time_s = (self.stamp_ns - START_STAMP_NS) / NANOSECONDS
        velocity = self.velocity if SWEEP in self.features else None
        rng = self._create_noise_rng(2)
        return self.lidar.render_scan(self.platform, self.pose, rng, time_s, velocity)

    def build_extrinsics_message(self) -> MessageSpec:
        """Return the static transforms from `base_link` to the camera and the LiDAR."""
        extrinsics = {
            CAMERA_FRAME: self.platform.camera_extrinsics,
            LIDAR_FRAME: self.platform.lidar_extrinsics,
        }
        return build_transforms_message(Header(START_STAMP_NS, "base_link"), extrinsics)

    def generate_messages(self) -> Iterator[tuple[str, MessageSpec]]:
        """Yield the (topic, message) pairs of the current frame."""
        pose, stamp_ns, create_noise_rng = self.pose, self.stamp_ns, self._create_noise_rng
        camera, header = self.platform.camera, Header(stamp_ns, CAMERA_FRAME)
        odom_header = Header(stamp_ns, "odom")
        view = self.renderer.render_view(camera, pose @ self.platform.camera_extrinsics)
        yield "/tf", build_transforms_message(odom_header, {"base_link": self.odometry_pose})
        yield "/camera/camera_info", build_camera_info_message(header, camera)
        color_image = self.weather.render_color(view, create_noise_rng(0))
        yield "/camera/image_raw", build_image_message(header, color_image)
        yield "/truth/mask", build_image_message(header, view.labels)
        if "nir" in self._extra_sensors:
            nir_image = self.weather.render_nir(view, create_noise_rng(1))
            yield "/camera/nir", build_image_message(header, nir_image)
        if "depth" in self._extra_sensors:
            depth_mm = np.where(view.depth < MAX_DEPTH, 1000 * view.depth + 0.5, 0)
            yield "/camera/depth", build_image_message(header, depth_mm.astype("<u2"))
        if "lidar" in self._extra_sensors:
            scan, lidar_header = self.render_scan(), Header(stamp_ns, LIDAR_FRAME)
            time_field = {} if scan.times is None else {"time": scan.times}
            for topic, fields in (
                ("/lidar/points", {"intensity": scan.intensity} | time_field),
                ("/truth/points", {"label": scan.labels} | time_field),
            ):
                yield topic, build_cloud_message(lidar_header, scan.points, 1, **fields)
        costs, origin = self._rasterize_truth_costs()
        yield "/truth/grid", build_grid_message(odom_header, costs, origin, GRID_RESOLUTION)

    def _create_noise_rng(self, sensor_index: int) -> np.random.Generator:
        """Return a generator per sensor, so that disabling one sensor changes no other."""
        return np.random.default_rng([self._seed, self.stamp_ns, sensor_index])

    def _rasterize_truth_costs(self) -> tuple[Array, tuple[float, float]]:
        """Return the true costs in `odom`, and the x and y (m) of the grid's origin.

        With drift, the world is transformed by the current odometry error, so each hazard is
        correct relative to the robot. Cells outside the world's bounds are UNKNOWN.
        """
        labels = self.world.rasterize_labels()
        if DRIFT not in self.features:
            columns, rows = (
                np.round((BOUNDS_MAX - BOUNDS_MIN) / GRID_RESOLUTION).astype(int).tolist()
            )
            costs = CLASS_COSTS[resize_labels(labels, (columns, rows))]
            return costs, (float(BOUNDS_MIN[0]), float(BOUNDS_MIN[1]))
        rotation, translation = self.world_in_odom[:2, :2], self.world_in_odom[:2, 3]
        corners = np.array([*product(*zip(BOUNDS_MIN, BOUNDS_MAX, strict=True))])
        corner_cells = (corners @ rotation.T + translation) / GRID_RESOLUTION
        first_cell, end_cell = np.floor(corner_cells.min(0)), np.ceil(corner_cells.max(0))
        cells = np.dstack(np.meshgrid(*map(np.arange, first_cell, end_cell)))
        points = ((cells + 0.5) * GRID_RESOLUTION - translation) @ rotation
        costs = CLASS_COSTS[sample_raster(labels, points)]
        costs[((points < BOUNDS_MIN) | (points >= BOUNDS_MAX)).any(-1)] = UNKNOWN
        origin_x, origin_y = (first_cell * GRID_RESOLUTION).tolist()
        return costs, (origin_x, origin_y)
