"""A point cloud as a range image, whose columns are azimuths and whose rows rise with elevation."""

import math

import numpy as np

from warnav_perception.arrays import Array
from warnav_perception.kernels import compile_kernel
from warnav_perception.sensors.ranging.returns import (
    ELEVATION_BIN_COUNT,
    Returns,
    get_elevation_bin,
)

COLUMNS, ROWS = RANGE_IMAGE_SIZE = (1024, 64)
INDEX_BITS = 24  # enough for a point index in the largest cloud that is accepted
EMPTY_KEY = 2**62  # larger than any point's key


class RangeImage:
    """A spherical projection whose rows are equalized to hold equal fractions of the returns.

    Any beam pattern therefore fills the image.
    """

    def __init__(self, returns: Returns) -> None:
        ranges, pixel_indices, keys = _project_returns(returns)
        self.ranges: Array = ranges
        """Each return's distance from the sensor (m)."""
        self.pixel_indices: Array = pixel_indices
        """Each return's index in the flattened image."""
        self.point_indices: Array = _fill_gaps(keys)
        """The nearest return of each pixel or of its neighbors, and -1 where there is none."""


@compile_kernel
def _project_returns(returns: Returns) -> tuple[Array, Array, Array]:
    """Return the ranges, the pixel indices, and an image of keys.

    A key has the range (mm) in its high bits and the return's index in its low bits, so the minimum
    key in a pixel identifies the nearest return.
    """
    _, azimuths, elevations, horizontal_ranges, z = returns
    count = len(z)
    bin_counts = np.zeros(ELEVATION_BIN_COUNT, np.int64)
    for elevation in elevations:
        bin_counts[get_elevation_bin(elevation)] += 1
    row_starts, lower_count = np.empty_like(bin_counts), 0
    for index in range(ELEVATION_BIN_COUNT):
        row = int((lower_count + bin_counts[index] / 2) / max(1, count) * ROWS)
        row_starts[index] = COLUMNS * min(row, ROWS - 1)
        lower_count += bin_counts[index]
    ranges, pixel_indices = np.empty_like(z), np.empty(count, np.uint32)
    keys = np.full(ROWS * COLUMNS, EMPTY_KEY, np.int64)
    for index in range(count):
        ranges[index] = np.sqrt(horizontal_ranges[index] ** 2 + z[index] ** 2)
    for index in range(count):
        column = np.int32(
            np.float32(COLUMNS / 2) - azimuths[index] * np.float32(COLUMNS / (2 * math.pi))
        )
        pixel_indices[index] = row_starts[get_elevation_bin(elevations[index])] + (
            column & (COLUMNS - 1)
        )
    for index in range(count):
        key = (np.int64(ranges[index] * np.float32(1000)) << INDEX_BITS) + index
        keys[pixel_indices[index]] = min(keys[pixel_indices[index]], key)
    return ranges, pixel_indices, keys.reshape(ROWS, COLUMNS)


@compile_kernel
def _fill_gaps(keys: Array) -> Array:
    """Give each empty pixel its nearest neighbor, in four passes, and return the indices."""
    for row_radius, column_radius in ((0, 1), (1, 0), (1, 0), (1, 1)):
        source = keys.copy()
        for row in range(ROWS):
            for column in range(COLUMNS):
                if source[row, column] < EMPTY_KEY:
                    continue
                for v in range(max(row - row_radius, 0), min(row + row_radius + 1, ROWS)):
                    first_column = max(column - column_radius, 0)
                    for u in range(first_column, min(column + column_radius + 1, COLUMNS)):
                        keys[row, column] = min(keys[row, column], source[v, u])
    indices = np.empty(keys.shape, np.int32)
    for row in range(ROWS):
        for column in range(COLUMNS):
            key = keys[row, column]
            indices[row, column] = key & (2**INDEX_BITS - 1) if key < EMPTY_KEY else -1
    return indices
