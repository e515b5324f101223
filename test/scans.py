"""Synthetic LiDAR scans, ray-cast with none of the product's geometry code.

A terrain is a function from arrays of x and y to the ground's height (m).
"""

from dataclasses import dataclass, field

import numpy as np
from scenes import cast_rays
from scipy.spatial.transform import Rotation

from warnav_perception.labels import l5

MARCH_STEP, MAX_RANGE = 0.2, 30.0  # m
FAR = 1000.0  # m


class Profile:
    """A terrain that depends only on x, and is linear between the (x, z) `vertices`."""

    def __init__(self, *vertices):
        self.vertices = np.array(vertices, float)

    def __call__(self, x, y):
        return np.interp(x, *self.vertices.T)

    def intersect_rays(self, origin, rays):
        """Return each ray's exact distance to the ground, or infinity."""
        ranges = np.full(len(rays), np.inf)
        with np.errstate(all="ignore"):
            for start, (dx, dz) in zip(self.vertices, np.diff(self.vertices, axis=0), strict=False):
                x, z = start - origin[::2]
                determinant = rays[:, 0] * dz - rays[:, 2] * dx
                distance = (x * dz - z * dx) / determinant
                fraction = (x * rays[:, 2] - z * rays[:, 0]) / determinant
                is_hit = (distance > 0) & (distance < MAX_RANGE) & (fraction >= 0) & (fraction <= 1)
                ranges = np.where(is_hit, np.minimum(ranges, distance), ranges)
        return ranges


FLAT_TERRAIN = Profile((-FAR, 0), (FAR, 0))


def make_pit_terrain(x0, y0, radius, depth):
    """Return a terrain with a cylindrical negative obstacle centred on (`x0`, `y0`)."""
    return lambda x, y: -depth * (np.hypot(x - x0, y - y0) < radius)


def make_ramp_terrain(start_x, degrees):
    return Profile((-FAR, 0), (start_x, 0), (start_x + FAR, FAR * np.tan(np.radians(degrees))))


def make_step_terrain(start_x, height):
    """Return a terrain that steps up by `height` at `start_x`, or down if that is negative."""
    return Profile((-FAR, 0), (start_x, 0), (start_x, height), (FAR, height))


def make_trench_terrain(start_x, width, depth):
    end_x = start_x + width
    corners = (start_x, 0), (start_x, -depth), (end_x, -depth), (end_x, 0)
    return Profile((-FAR, 0), *corners, (FAR, 0))


def march_rays(terrain, origin, rays):
    """Return each ray's distance to any `terrain`, or infinity."""

    def is_below_ground(ranges, ray_indices):
        points = origin + rays[ray_indices] * ranges[:, None]
        return points[:, 2] < terrain(points[:, 0], points[:, 1])

    ranges, active_rays = np.full(len(rays), np.inf), np.flatnonzero(rays[:, 2] < 0.6)
    for distance in np.arange(MARCH_STEP, MAX_RANGE, MARCH_STEP):
        crossed = is_below_ground(np.full(len(active_rays), distance), active_rays)
        ranges[active_rays[crossed]], active_rays = distance, active_rays[~crossed]
    hits = np.flatnonzero(np.isfinite(ranges))
    for step in MARCH_STEP / 2 ** np.arange(1, 8):  # refine each intersection by bisection
        ranges[hits] -= step * is_below_ground(ranges[hits] - step, hits)
    return ranges


@dataclass
class Grass:
    """Vegetation between two x values, which stops a beam after `mean_free_path` on average."""

    x: tuple
    top: float
    mean_free_path: float

    def stop_rays(self, origin, rays, labels, ranges, rng):
        with np.errstate(all="ignore"):
            crossings = np.sort((np.array(self.x)[:, None] - origin[0]) / rays[:, 0], axis=0)
            top_range = np.where(rays[:, 2] < 0, (self.top - origin[2]) / rays[:, 2], np.inf)
        stop = np.maximum(crossings[0], top_range) + rng.exponential(self.mean_free_path, len(rays))
        is_stopped = (stop < crossings[1]) & (stop < np.minimum(ranges, MAX_RANGE))
        labels[is_stopped], ranges[is_stopped] = l5.DRIVABLE, stop[is_stopped]


@dataclass
class Lidar:
    """A spinning LiDAR, or one with a random non-repeating pattern if `scattered`."""

    beam_count: int = 32
    field_of_view: tuple = (-25, 15)  # minimum and maximum elevation, in degrees
    height: float = 1.2
    rotation: Rotation = field(default_factory=Rotation.identity)
    scattered: bool = False
    column_count: int = 900

    def compute_rays(self, seed):
        """Return the unit direction of each ray in the sensor's frame (N x 3), ring by ring."""
        azimuth, elevation = np.meshgrid(
            np.linspace(-np.pi, np.pi, self.column_count, endpoint=False) + 1e-3,
            np.radians(np.linspace(*self.field_of_view, self.beam_count)),
        )
        if self.scattered:
            rng = np.random.default_rng(seed)
            azimuth = rng.uniform(-np.pi, np.pi, azimuth.shape)
            elevation = np.radians(rng.uniform(*self.field_of_view, azimuth.shape))
        horizontal = np.cos(elevation)
        components = horizontal * np.cos(azimuth), horizontal * np.sin(azimuth), np.sin(elevation)
        return np.stack(components, -1).reshape(-1, 3)

    def simulate_scan(self, objects=(), terrain=FLAT_TERRAIN, x=0.0, seed=0, pose=None):
        """Return points in the sensor's frame, NaN for a missing return, and their true labels.

        The robot is at `x` and level, or else at the 4 x 4 `pose`.
        """
        return self.cast_beams(self.compute_rays(seed), objects, terrain, x, seed, pose)

    def cast_beams(self, sensor_rays, objects, terrain, x, seed, pose):
        rays, origin = self.rotation.apply(sensor_rays), np.array([x, 0, self.height])
        if pose is not None:
            rays, origin = rays @ pose[:3, :3].T, pose[:3, 3] + self.height * pose[:3, 2]
        if isinstance(terrain, Profile):
            ranges = terrain.intersect_rays(origin, rays)
        else:
            ranges = march_rays(terrain, origin, rays)
        labels, rng = np.full(len(rays), l5.ROAD, np.uint8), np.random.default_rng(seed)
        cast_rays(
            [item for item in objects if not isinstance(item, Grass)], origin, rays, labels, ranges
        )
        for grass in (item for item in objects if isinstance(item, Grass)):
            grass.stop_rays(origin, rays, labels, ranges, rng)
        ranges += rng.normal(0, 0.01, len(ranges))
        ranges[np.isinf(ranges)] = np.nan
        return (sensor_rays * ranges[:, None]).astype(np.float32), labels
