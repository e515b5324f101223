"""Airborne dust that returns LiDAR beams: sparse particles, and puffs that drift with the wind."""

import numpy as np

from warnav_perception.arrays import Array
from warnav_perception.simulation.features import DUST, create_feature_rng
from warnav_perception.simulation.ground import ROUTE_LENGTH, Ground

PUFF_COUNT = 12
# The puffs wrap around in this box of x and of y relative to the road's center, in m.
PUFF_BOUNDS_MIN, PUFF_BOUNDS_MAX = np.array([-4, -7]), np.array([ROUTE_LENGTH + 6, 7])
MIN_RANGE, MEAN_SPARSE_RANGE = 0.5, 4.0  # m
MAX_INTENSITY = 0.05


class Dust:
    """The dust above `ground`. Its density and the wind follow from `seed`."""

    def __init__(self, seed: int, ground: Ground) -> None:
        rng, self._ground = create_feature_rng(seed, DUST), ground
        self.sparse_fraction = rng.uniform(0.0005, 0.003)  # of all beams
        wind_angle = rng.uniform(0, 2 * np.pi)
        self.wind = rng.uniform(0.5, 2) * np.array([np.cos(wind_angle), np.sin(wind_angle)])  # m/s
        self._start_offsets = rng.uniform(0, PUFF_BOUNDS_MAX - PUFF_BOUNDS_MIN, (PUFF_COUNT, 2))
        self._heights = rng.uniform(0.4, 1.5, PUFF_COUNT)  # m above the ground
        self.puff_radii = rng.uniform(0.5, 1.5, PUFF_COUNT)  # m
        self._extinctions = rng.uniform(0.03, 0.3, PUFF_COUNT)  # per m

    def compute_puff_centers(self, time_s: float) -> Array:
        """Return the (PUFF_COUNT, 3) centers in the world frame at `time_s`."""
        offsets = (self._start_offsets + self.wind * time_s) % (PUFF_BOUNDS_MAX - PUFF_BOUNDS_MIN)
        positions = PUFF_BOUNDS_MIN + offsets
        positions[:, 1] += self._ground.get_road_center(positions[:, 0])
        heights = self._ground.interpolate_height(positions) + self._heights
        return np.column_stack([positions, heights])

    def sample_ranges(
        self, origins: Array, directions: Array, time_s: float, rng: np.random.Generator
    ) -> Array:
        """Return the range (m) at which dust returns each beam, or infinity, ignoring surfaces.

        `directions` are (N, 3) unit vectors, and `origins` has the shape (N, 3) or (3,).
        """
        ranges = np.full(len(directions), np.inf)
        is_sparse = rng.random(len(ranges)) < self.sparse_fraction
        ranges[is_sparse] = MIN_RANGE + rng.exponential(MEAN_SPARSE_RANGE, is_sparse.sum())
        origins = np.broadcast_to(origins, directions.shape)
        for center, radius, extinction in zip(
            self.compute_puff_centers(time_s), self.puff_radii, self._extinctions, strict=True
        ):
            offsets = center - origins
            midpoints = np.einsum("ij,ij->i", offsets, directions)  # of the chord along each beam
            discriminants = radius**2 + midpoints**2 - np.einsum("ij,ij->i", offsets, offsets)
            beams = np.flatnonzero(discriminants > 0)
            half_chords = np.sqrt(discriminants[beams])
            entries = np.maximum(midpoints[beams] - half_chords, MIN_RANGE)
            puff_ranges = entries + rng.exponential(1 / extinction, len(beams))  # Beer-Lambert
            puff_ranges[puff_ranges > midpoints[beams] + half_chords] = np.inf
            ranges[beams] = np.minimum(ranges[beams], puff_ranges)
        return ranges
