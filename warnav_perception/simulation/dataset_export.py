"""Exporting labelled images or scans from many simulated worlds as a training dataset."""

from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

from warnav_perception.arrays import Array, Pixels, Pose
from warnav_perception.files import write_atomically, write_bytes_atomically
from warnav_perception.labels.class_table import BUNDLED_SETS_DIRECTORY
from warnav_perception.sensors.image_files import encode_png
from warnav_perception.simulation.drive import SimulationConfig
from warnav_perception.simulation.features import SWEEP, create_feature_rng, select_features
from warnav_perception.simulation.ground import ROUTE_LENGTH
from warnav_perception.simulation.lidar import LidarSimulator
from warnav_perception.simulation.platform import Platform
from warnav_perception.simulation.renderer import Renderer
from warnav_perception.simulation.weather import WEATHER_CONDITIONS, Weather
from warnav_perception.simulation.world import World

MARKER_FILE_NAME = "SIMULATED"  # distinguishes an exported dataset from a real one
# Every top-level entry that an export may contain.
OUTPUT_NAMES = {"images", "nir", "points", "labels", "classes.csv", MARKER_FILE_NAME}
# The simulated street has no curb, so a LiDAR cannot distinguish the road from the sidewalk.
# Both are therefore partial labels.
LIDAR_CLASS_TABLE = b"""id,name,l5
0,background,background
1,road,road|drivable
2,drivable,drivable|road
3,pedestrian,pedestrian
4,vehicle,vehicle
"""
SAMPLES_PER_WORLD = 4
SAMPLE_INTERVAL = 5.0  # s between a world's scans, which moves dust and a non-repeating pattern
MAX_SPEED, MAX_YAW_RATE = 3.0, 0.5  # m/s and rad/s during a sweep
WEATHER_PROBABILITIES = (0.7, 0.15, 0.15)  # in the order of WEATHER_CONDITIONS


def export_dataset(
    config: SimulationConfig, sample_count: int, output_directory: Path, sensor: str = "rgb"
) -> None:
    """Write a train split of `sample_count` samples for `sensor`: "rgb", "rgbn" or "lidar".

    Each sample has its own random sensor geometry and lighting, and a random weather condition
    unless `config.weather` is set. The worlds have consecutive seeds, starting at `config.seed`.
    """
    with write_atomically(output_directory) as temporary_path:
        if sensor == "lidar":
            class_table = LIDAR_CLASS_TABLE
        else:
            class_table = (BUNDLED_SETS_DIRECTORY / "l5.csv").read_bytes()
        write_bytes_atomically(temporary_path / "classes.csv", class_table)
        (temporary_path / MARKER_FILE_NAME).write_text(
            f"Made by `warnav simulate`, from the seed {config.seed} up.\n"
        )
        for index in tqdm(range(sample_count), "simulating", unit="image", disable=None):
            seed, view_index = config.seed + index // SAMPLES_PER_WORLD, index % SAMPLES_PER_WORLD
            if not view_index:
                features = select_features(config.features, seed)
                renderer = Renderer(World(seed, features))
                lidar = LidarSimulator(renderer, features)
            rng = np.random.default_rng([seed, 4, view_index])
            platform = Platform.from_seed(int(rng.integers(1 << 30)), config.image_size, features)
            condition = config.weather or str(
                rng.choice(WEATHER_CONDITIONS, p=WEATHER_PROBABILITIES)
            )
            weather = Weather.from_seed(int(rng.integers(1 << 30)), condition)
            pose = _sample_vehicle_pose(renderer.world, rng)
            if sensor == "lidar":
                velocity = _sample_velocity(pose, seed, view_index) if SWEEP in features else None
                scan = lidar.render_scan(
                    platform, pose, rng, SAMPLE_INTERVAL * view_index, velocity
                )
                records = np.column_stack([scan.points, scan.intensity])
                files = {
                    "points/{}.bin": records.astype("<f4").tobytes(),
                    "labels/{}.label": scan.labels.astype("<u4").tobytes(),
                }
            else:
                view = renderer.render_view(platform.camera, pose @ platform.camera_extrinsics)
                files = {
                    "images/{}.jpg": _encode_jpeg(weather.render_color(view, rng)),
                    "labels/{}.png": encode_png(view.labels),
                }
                if sensor == "rgbn":
                    files["nir/{}.jpg"] = _encode_jpeg(weather.render_nir(view, rng))
            sample_key = f"train/{seed:06d}_{view_index}"
            for path_template, content in files.items():
                write_bytes_atomically(temporary_path / path_template.format(sample_key), content)


def _encode_jpeg(pixels: Pixels) -> bytes:
    return cv2.imencode(".jpg", pixels)[1].tobytes()


def _sample_velocity(pose: Pose, seed: int, view_index: int) -> Array:
    """Return a random forward speed and yaw rate at `pose`, as a (6,) velocity in the world."""
    rng = create_feature_rng(seed, SWEEP, view_index)
    speed, yaw_rate = rng.uniform((0, -MAX_YAW_RATE), (MAX_SPEED, MAX_YAW_RATE))
    return np.concatenate([speed * pose[:3, 0], yaw_rate * pose[:3, 2]])


def _sample_vehicle_pose(world: World, rng: np.random.Generator) -> Pose:
    """Return a random pose on the route, more than 1 m from every pedestrian.

    Half of the poses face a crater, because no real dataset labels craters.
    """
    ground = world.ground
    while True:
        position = ground.get_route_points(rng.uniform(0, ROUTE_LENGTH))
        heading = rng.normal(0, 0.7)
        if ground.craters and rng.random() < 0.5:
            center = ground.craters[rng.integers(len(ground.craters))].center
            route_x = np.clip(center[0] + rng.uniform(-8, 5), 0, ROUTE_LENGTH)
            position = ground.get_route_points(route_x)
            heading = np.arctan2(*(center - position)[::-1]) + rng.normal(0, 0.3)
        if all(
            np.linalg.norm(pedestrian.get_position() - position) > 1
            for pedestrian in world.pedestrians
        ):
            return ground.compute_vehicle_pose(position, float(heading))
