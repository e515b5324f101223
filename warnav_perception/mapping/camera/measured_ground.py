"""The measured terrain along a camera's bearings, onto which its labels are projected."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from warnav_perception.arrays import Array, Pose
from warnav_perception.kernels import compile_kernel
from warnav_perception.mapping.grid import GridGeometry
from warnav_perception.mapping.layers.elevation import Elevation
from warnav_perception.mapping.layers.occupancy import Occupancy
from warnav_perception.mapping.ranging.coverage import Coverage
from warnav_perception.tuning import (
    CONFIRMING_HIT_COUNT,
    MAX_UNMEASURED_LENGTH,
    MIN_UNDERSIDE_HEIGHT,
    OCCLUSION_DEPTH,
)

# What is known of a sample. Ground that a range sensor covers and did not find may not exist.
VISIBLE, UNMEASURED, BEHIND_CREST, BEHIND_OBSTACLE = range(4)


@dataclass(frozen=True)
class MeasuredGround:
    geometry: GridGeometry
    elevation: Elevation
    occupancy: Occupancy
    coverages: Sequence[Coverage]
    """Of the range sensors that are working."""
    min_obstacle_height: float
    """Lower obstacles may be vegetation, which is itself the ground that a camera sees (m)."""

    def sample_bearings(
        self, ground_pose: Pose, points: Array, ranges: Array, camera_height: float
    ) -> tuple[Array, Array] | None:
        """Return the height (m) above the plane of `ground_pose`, and the visibility, of `points`.

        `points` is x and y on that plane, as 2 x bearing x range. A sample behind a crest has the
        height of the line of sight. Return None if no range sensor overlaps the points.
        """
        x, y, z = np.tensordot(ground_pose[:3, :2], points, 1) + ground_pose[:3, 3, None, None]
        (x0, y0), resolution = self.geometry.origin, self.geometry.resolution
        columns, rows = (x - x0) / resolution, (y - y0) / resolution
        is_covered = np.zeros(x.shape, bool)
        for coverage in self.coverages:
            is_covered |= coverage.test_cells(self.geometry, columns, rows)[1]
        if not is_covered.any():
            return None
        return _walk_bearings(
            self.elevation,
            self.occupancy,
            np.array([columns, rows, z]),
            is_covered,
            ranges,
            camera_height,
            self.min_obstacle_height,
        )


@compile_kernel
def _walk_bearings(
    elevation: Elevation,
    occupancy: Occupancy,
    samples: Array,
    is_covered: Array,
    ranges: Array,
    camera_height: float,
    min_obstacle_height: float,
) -> tuple[Array, Array]:
    """`samples` has each one's column, row, and z on the plane."""
    states, elevations, hit_counts = elevation.state, elevation.height, occupancy.hit_count
    heights, visibilities = np.zeros(is_covered.shape), np.zeros(is_covered.shape, np.uint8)
    size, count = len(states), len(ranges)
    tops, gaps = np.empty(count), np.empty(count)
    for bearing in range(len(is_covered)):
        # Heights between measurements are interpolated, starting from the wheels.
        profile, last_index, last_height = heights[bearing], -1, 0.0
        for index in range(count):
            column = min(max(int(samples[0, bearing, index]), 0), size - 1)
            row = min(max(int(samples[1, bearing, index]), 0), size - 1)
            at, plane_z = (row, column), samples[2, bearing, index]
            profile[index], tops[index] = last_height, -np.inf
            gaps[index] = ranges[index] - ranges[last_index] if last_index >= 0 else np.inf
            if states[at]:
                height, gaps[index] = elevations[at] - plane_z, 0
                for step in range(1, index - last_index + 1):
                    fraction = step / (index - last_index)
                    profile[last_index + step] = last_height + fraction * (height - last_height)
                last_index, last_height = index, height
            if (
                hit_counts[at] == CONFIRMING_HIT_COUNT
                and occupancy.height[at] > min_obstacle_height
            ):
                clearance = occupancy.height[at] - (occupancy.top[at] - occupancy.bottom[at])
                if clearance < MIN_UNDERSIDE_HEIGHT:
                    tops[index] = occupancy.top[at] - plane_z

        crest_slope, obstacle_slope, is_unmeasured = -np.inf, -np.inf, False
        for index in range(count):
            distance, height = ranges[index], profile[index]
            if is_covered[bearing, index] or not gaps[index]:
                is_unmeasured = gaps[index] > MAX_UNMEASURED_LENGTH
            crest_slope = max(crest_slope, (height - camera_height) / distance)
            profile[index] = camera_height + crest_slope * distance
            if (
                camera_height + obstacle_slope * distance > height + OCCLUSION_DEPTH
                and not gaps[index]
            ):
                visibilities[bearing, index] = BEHIND_OBSTACLE
            elif profile[index] > height + OCCLUSION_DEPTH:
                visibilities[bearing, index] = BEHIND_CREST
            elif is_unmeasured:
                visibilities[bearing, index] = UNMEASURED
            obstacle_slope = max(obstacle_slope, (tops[index] - camera_height) / distance)
    return heights, visibilities
