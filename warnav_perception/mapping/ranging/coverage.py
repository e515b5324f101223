"""The ground that a range sensor's beams cover, whether or not they found it."""

from typing import NamedTuple

import numpy as np

from warnav_perception.arrays import Array, Pose
from warnav_perception.kernels import compile_kernel
from warnav_perception.mapping.grid import GridGeometry
from warnav_perception.sensors.ranging.returns import BEARING_COUNT, compute_angle, get_bearing
from warnav_perception.sensors.ranging.scan import Scan


class Coverage(NamedTuple):
    pose: Pose
    """The scan's frame in the fixed frame."""
    min_ranges: Array
    """For each bearing, where the blind ring ends (m). It is infinite outside the field of view."""
    max_range: float

    @classmethod
    def from_scan(cls, scan: Scan, pose: Pose, max_range: float) -> "Coverage":
        starts, returns = scan.returns.starts, scan.returns
        has_return = np.diff(starts) > 0
        ranges, z = (values[starts[:-1][has_return]] for values in (returns.ranges, returns.z))
        min_ranges = np.full(BEARING_COUNT, np.inf, np.float32)
        # A beam that ends below the wheels crossed their plane sooner.
        fractions = np.divide(scan.wheel_level, z, np.ones_like(z), where=z < scan.wheel_level)
        min_ranges[has_return] = ranges * fractions
        min_ranges = np.where(has_return, min_ranges, np.roll(min_ranges, -1))
        return cls(pose, min_ranges, max_range)

    def test_cells(
        self, geometry: GridGeometry, columns: Array, rows: Array
    ) -> tuple[Array, Array]:
        """Return which fractional cells are in view, and which are also past the blind ring."""
        column, row = geometry.to_cells(self.pose[:2, 3])
        matrix = np.ascontiguousarray(self.pose[:2, :2].T * geometry.resolution)
        x, y = (offsets.astype(np.float32).ravel() for offsets in (columns - column, rows - row))
        masks = _test_offsets(x, y, matrix, self.min_ranges, self.max_range)
        return masks[0].reshape(columns.shape), masks[1].reshape(columns.shape)


@compile_kernel
def _test_offsets(
    columns: Array, rows: Array, matrix: Array, min_ranges: Array, max_range: float
) -> Array:
    masks = np.empty((2, len(columns)), np.bool_)
    for index in range(len(columns)):
        x = matrix[0, 0] * columns[index] + matrix[0, 1] * rows[index]
        y = matrix[1, 0] * columns[index] + matrix[1, 1] * rows[index]
        min_range, distance = min_ranges[get_bearing(compute_angle(y, x))], np.sqrt(x * x + y * y)
        masks[0, index] = min_range < np.inf and distance < max_range
        masks[1, index] = min_range <= distance < max_range
    return masks
