"""Simulating one LiDAR sweep: the beams' poses, occlusion by the vehicle, dust and range noise."""

from collections.abc import Collection
from dataclasses import dataclass

import cv2
import numpy as np

from warnav_perception.arrays import Array, Pixels, Pose
from warnav_perception.labels import l5
from warnav_perception.simulation import dust
from warnav_perception.simulation.features import DUST
from warnav_perception.simulation.platform import Platform
from warnav_perception.simulation.renderer import Renderer

MAX_RANGE = 80.0  # m
RANGE_NOISE = 0.01  # m, standard deviation


@dataclass(frozen=True)
class RenderedScan:
    """The N returns of one sweep."""

    points: Array
    """Shape (N, 3): in the LiDAR's frame at each point's own time, in m."""
    intensity: Array
    """float32, from 0 to 1."""
    labels: Pixels
    """L5 ids, and IGNORE for dust."""
    times: Array | None
    """float32: seconds relative to the end of the sweep. None for an instantaneous scan."""


class LidarSimulator:
    """Renders the scans of any platform in the world of `renderer`."""

    def __init__(self, renderer: Renderer, features: Collection[str] = ()) -> None:
        self._renderer, world = renderer, renderer.world
        self.dust = dust.Dust(world.seed, world.ground) if DUST in features else None

    def render_scan(
        self,
        platform: Platform,
        pose: Pose,
        rng: np.random.Generator,
        time_s: float = 0.0,
        velocity: Array | None = None,
    ) -> RenderedScan:
        """Return the sweep that ends at `time_s`, with `base_link` at `pose` in the world.

        With `velocity` (see `compute_velocity`), each beam is cast from the pose at its own time.
        """
        beams, times = platform.compute_beam_directions(time_s), platform.compute_beam_times()
        if platform.blocked_sectors:
            is_clear = ~platform.find_blocked_beams(beams)
            beams, times = beams[is_clear], times[is_clear]
        lidar_pose = pose @ platform.lidar_extrinsics
        origins, directions = lidar_pose[:3, 3], beams @ lidar_pose[:3, :3].T
        if velocity is not None:
            lever_arms = _rotate_vectors(origins - pose[:3, 3], velocity[3:], times)
            origins = pose[:3, 3] + times[:, None] * velocity[:3] + lever_arms
            directions = _rotate_vectors(directions, velocity[3:], times)
        ranges, intensity, labels = self._renderer.cast_beams(origins, directions, MAX_RANGE)
        is_hit = np.isfinite(ranges)
        ranges[is_hit] = rng.normal(ranges[is_hit], RANGE_NOISE)
        if self.dust:  # draws from `rng` after the range noise, which therefore does not change
            dust_ranges = self.dust.sample_ranges(origins, directions, time_s, rng)
            is_dust = dust_ranges < np.minimum(ranges, MAX_RANGE)
            ranges[is_dust], labels[is_dust] = dust_ranges[is_dust], l5.IGNORE
            intensity[is_dust] = rng.uniform(0, dust.MAX_INTENSITY, is_dust.sum())
            is_hit |= is_dust
        return RenderedScan(
            beams[is_hit] * ranges[is_hit, None],
            intensity[is_hit],
            labels[is_hit],
            None if velocity is None else times[is_hit].astype(np.float32),
        )


def compute_velocity(start_pose: Pose, end_pose: Pose, duration_s: float) -> Array:
    """Return the constant linear (m/s) and angular (rad/s) velocity between two poses.

    The result has shape (6,), and is expressed in the poses' parent frame.
    """
    rotation_vector = cv2.Rodrigues(end_pose[:3, :3] @ start_pose[:3, :3].T)[0].ravel()
    motion: Array = np.concatenate([end_pose[:3, 3] - start_pose[:3, 3], rotation_vector])
    return motion / duration_s


def _rotate_vectors(vectors: Array, angular_velocity: Array, times: Array) -> Array:
    """Rotate `vectors`, (N, 3) or (3,), at `angular_velocity` (rad/s) for each of `times` (s)."""
    rate = float(np.linalg.norm(angular_velocity))
    axis, angles = angular_velocity / (rate or 1), rate * times[:, None]
    tangents = np.cross(axis, vectors)
    rotated: Array = (
        vectors + np.sin(angles) * tangents + (1 - np.cos(angles)) * np.cross(axis, tangents)
    )
    return rotated
