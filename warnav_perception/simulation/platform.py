"""The simulated robot's sensor intrinsics and extrinsics, which vary with the seed."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from warnav_perception.arrays import Array, Pose, Size
from warnav_perception.geometry.camera_model import Camera
from warnav_perception.geometry.transforms import make_optical_pose, make_pose
from warnav_perception.simulation.features import MAST, NON_REPEATING, TILT, create_feature_rng
from warnav_perception.simulation.shapes import make_axis_pose

LIDAR_COLUMN_COUNT = 900  # azimuth steps per revolution
SWEEP_DURATION = 0.1  # s
# The non-repeating pattern has the point rate and the field of view of a Livox Mid-360: four lasers
# that rotate in azimuth and oscillate in elevation, over -7 to 52 degrees. Neither frequency is a
# multiple of the frame rate, so each sweep samples new directions.
NON_REPEATING_STEP_COUNT = 5000  # per sweep and laser
AZIMUTH_FREQUENCY, ELEVATION_FREQUENCY = 181.713, 9.871  # Hz
LASER_ELEVATIONS, ELEVATION_AMPLITUDE = np.radians([0.5, 15, 30, 44.5]), np.radians(7.5)


@dataclass(frozen=True)
class Platform:
    """One camera and one LiDAR. Their extrinsics are poses in `base_link`."""

    camera: Camera
    camera_extrinsics: Pose
    lidar_extrinsics: Pose
    elevations: Array
    """The elevation angle of each ring of a spinning LiDAR, in rad."""
    is_non_repeating: bool = False
    """Whether the LiDAR has the non-repeating pattern, and no rings."""
    blocked_sectors: tuple[tuple[float, float], ...] = ()
    """The center and the width of each azimuth sector that a mast blocks, in rad in `base_link`."""

    @classmethod
    def from_seed(cls, seed: int, image_size: Size, features: Collection[str] = ()) -> "Platform":
        """Sample the camera's field of view, height and pitch, and the LiDAR's ring layout."""
        rng = np.random.default_rng([seed, 1])
        camera = Camera.from_field_of_view(image_size, rng.uniform(70, 100))
        camera_height = rng.uniform(0.7, 1.7)
        camera_extrinsics = make_optical_pose(
            rng.uniform(0, 0.35), camera_height, np.radians(rng.uniform(5, 20))
        )
        ring_count = rng.choice([16, 32, 64])
        min_degrees, max_degrees = np.asarray(rng.choice([(-15, 15), (-25, 3), (-22, 22)]))
        elevations = np.radians(np.linspace(max_degrees, min_degrees, ring_count))
        return cls(
            camera,
            camera_extrinsics,
            make_pose((0, 0, camera_height + 0.15)) @ _sample_lidar_rotation(seed, features),
            elevations,
            NON_REPEATING in features,
            _sample_blocked_sectors(seed) if MAST in features else (),
        )

    def compute_beam_times(self) -> Array:
        """Return when each beam fires, in s relative to the end of the sweep, so at most 0."""
        step_count, laser_count = LIDAR_COLUMN_COUNT, len(self.elevations)
        if self.is_non_repeating:
            step_count, laser_count = NON_REPEATING_STEP_COUNT, len(LASER_ELEVATIONS)
        return np.tile(np.arange(1 - step_count, 1) * SWEEP_DURATION / step_count, laser_count)

    def compute_beam_directions(self, time_s: float = 0.0) -> Array:
        """Return the (N, 3) unit vectors in the LiDAR frame of the sweep that ends at `time_s`.

        They are ordered by ring or laser, and then by time.
        """
        if self.is_non_repeating:
            phases = 2 * np.pi * (time_s + self.compute_beam_times()[:NON_REPEATING_STEP_COUNT])
            azimuth = AZIMUTH_FREQUENCY * phases
            oscillation = ELEVATION_AMPLITUDE * np.sin(ELEVATION_FREQUENCY * phases)
            elevation = LASER_ELEVATIONS[:, None] + oscillation
        else:
            azimuth = np.linspace(-np.pi, np.pi, LIDAR_COLUMN_COUNT, endpoint=False)
            elevation = self.elevations[:, None]
        horizontal = np.cos(elevation)
        components = np.broadcast_arrays(
            horizontal * np.cos(azimuth), horizontal * np.sin(azimuth), np.sin(elevation)
        )
        return np.stack(components, -1).reshape(-1, 3)

    def find_blocked_beams(self, beam_directions: Array) -> Array:
        """Return whether each of `beam_directions`, in the LiDAR frame, is in a blocked sector."""
        x, y = self.lidar_extrinsics[:2, :3] @ beam_directions.T
        azimuths, is_blocked = np.arctan2(y, x), np.zeros(len(beam_directions), bool)
        for center, width in self.blocked_sectors:
            is_blocked |= np.cos(azimuths - center) > np.cos(width / 2)
        return is_blocked


def _sample_lidar_rotation(seed: int, features: Collection[str]) -> Pose:
    """Return the LiDAR's orientation in `base_link`.

    An upright and level non-repeating LiDAR sees no ground nearby, so it is either inverted or
    pitched further down.
    """
    roll = pitch = 0.0  # degrees
    if TILT in features:
        roll, pitch = create_feature_rng(seed, TILT).uniform((-5, 5), (5, 25))
    if NON_REPEATING in features:
        if TILT in features and create_feature_rng(seed, NON_REPEATING).random() < 0.5:
            pitch += 15
        else:
            roll += 180
    pitch_rotation = make_axis_pose((0, 0, 0), "y", np.radians(pitch))
    rotation: Pose = pitch_rotation @ make_axis_pose((0, 0, 0), "x", np.radians(roll))
    return rotation


def _sample_blocked_sectors(seed: int) -> tuple[tuple[float, float], ...]:
    """Return the sectors of one to three masts, which are outside the camera's field of view."""
    rng = create_feature_rng(seed, MAST)
    sectors = np.radians(rng.uniform((70, 5), (290, 30), (rng.integers(1, 4), 2)))
    return tuple((center, width) for center, width in sectors.tolist())
