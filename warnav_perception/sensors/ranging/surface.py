"""A smooth ground surface round a range sensor, against which its returns' heights are measured."""

import cv2
import numpy as np

from warnav_perception.arrays import Array
from warnav_perception.kernels import compile_inplace_kernel, compile_kernel
from warnav_perception.tuning import SURFACE_CELL_SIZE, SURFACE_GRID_SIZE, SURFACE_TOLERANCE

MAX_REFINING_COUNT = 30_000  # returns; a larger scan is subsampled


def fit_surface(points: Array, ground_indices: Array, wheel_level: float, max_step: float) -> Array:
    """Return the ground's z (m) on a grid centered on the sensor, filled in where it is unobserved.

    `points` is 3 x N, of which `ground_indices` connect to the wheels at z = `wheel_level`.
    """
    ground_points = points.take(ground_indices, 1)
    surface: Array = np.full((SURFACE_GRID_SIZE,) * 2, wheel_level, np.float32)
    sums = np.zeros((2, surface.size), np.float32)
    center = (SURFACE_GRID_SIZE + 1) * SURFACE_GRID_SIZE // 2
    sums[:, center] = wheel_level, 1
    _accumulate_heights(ground_points, 1, surface, np.inf, sums)
    # One ring on a low obstacle resembles a slope. The median removes such a narrow bump.
    surface = cv2.medianBlur(_fill_unknown_cells(sums), 5)
    sums[:] = 0
    sums[:, center] = wheel_level, 1
    _accumulate_heights(ground_points, 1, surface, max_step, sums)
    stride = points.shape[1] // MAX_REFINING_COUNT + 1
    _accumulate_heights(points, stride, surface, SURFACE_TOLERANCE, sums)
    return _fill_unknown_cells(sums)


@compile_inplace_kernel
def sample_surface(surface: Array, x: float, y: float) -> float:
    """Return the bilinearly interpolated z (m) at `x` and `y`."""
    scale, center = np.float32(1 / SURFACE_CELL_SIZE), np.float32((SURFACE_GRID_SIZE - 1) / 2)
    limit = np.float32(SURFACE_GRID_SIZE - 1.001)
    u = min(max(x * scale + center, np.float32(0)), limit)
    v = min(max(y * scale + center, np.float32(0)), limit)
    column, row = np.uint32(u), np.uint32(v)
    u, v = u - np.float32(column), v - np.float32(row)
    lower, upper = surface[row, column], surface[row + np.uint32(1), column]
    lower_rise = surface[row, column + np.uint32(1)] - lower
    upper_rise = surface[row + np.uint32(1), column + np.uint32(1)] - upper
    z: float = lower + u * lower_rise + v * (upper - lower + u * (upper_rise - lower_rise))
    return z


@compile_kernel
def get_cell_index(x: float, y: float, cell_size: float, grid_size: int) -> int:
    """Return the flat index in a grid centered on the sensor. Outer points fall on its border."""
    scale, center, limit = (
        np.float32(1 / cell_size),
        np.float32(grid_size // 2),
        np.float32(grid_size - 1),
    )
    column = np.uint32(min(max(x * scale + center, np.float32(0)), limit))
    row = np.uint32(min(max(y * scale + center, np.float32(0)), limit))
    return np.uint32(row * np.uint32(grid_size) + column)  # type: ignore[return-value]


@compile_inplace_kernel
def _accumulate_heights(
    points: Array, stride: int, surface: Array, tolerance: float, sums: Array
) -> None:
    """Add the z and the count of the `points` within `tolerance` (m) of `surface` to `sums`."""
    for index in range(0, points.shape[1], stride):
        x, y, z = points[0, index], points[1, index], points[2, index]
        if abs(z - sample_surface(surface, x, y)) < tolerance:
            cell = get_cell_index(x, y, SURFACE_CELL_SIZE, SURFACE_GRID_SIZE)
            sums[0, cell] += z
            sums[1, cell] += 1


def _fill_unknown_cells(sums: Array) -> Array:
    """Return each cell's mean from its sum and count, and a coarser grid's where it has none."""
    total, count = sums.reshape(2, SURFACE_GRID_SIZE, -1)
    return _blend_with_coarser_grid(total / np.maximum(count, 1), np.minimum(count, 1))


def _blend_with_coarser_grid(weighted: Array, weights: Array) -> Array:
    """`weights` are from 0 to 1, and `weighted` is the heights multiplied by them."""
    if len(weights) <= 4:
        return np.full_like(weighted, weighted.sum() / weights.sum())
    sums, coarse_weights = cv2.pyrDown(weighted), cv2.pyrDown(weights)
    gain = 1 / np.maximum(coarse_weights, np.float32(1 / 8))
    coarse = _blend_with_coarser_grid(sums * gain, coarse_weights * gain)
    filled: Array = weighted + (1 - weights) * cv2.pyrUp(coarse)
    return filled
