"""The ground's height and its variance, and the slope, step and roughness that follow from them."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from warnav_perception.arrays import Array
from warnav_perception.kernels import compile_inplace_kernel, compile_kernel
from warnav_perception.mapping.layers.arrays import Float32, Uint8
from warnav_perception.mapping.ranging.observation import GroundObservation, ScanFrame
from warnav_perception.mapping.ranging.profiles import INTERPOLATED
from warnav_perception.tuning import (
    HEIGHT_DRIFT,
    HEIGHT_NOISE,
    HEIGHT_NOISE_PER_METER,
    INTERPOLATION_NOISE,
    LONE_RETURN_NOISE,
    SLOPE_WINDOW,
)

UNKNOWN, ESTIMATED, MEASURED = range(3)  # no height; one between two returns; one from a return
OUTLIER_VARIANCES = 9.0  # a larger squared innovation shows that the terrain has changed


class Elevation(NamedTuple):
    state: Uint8
    height: Float32
    variance: Float32
    """At `time` (m^2)."""
    time: Float32


class Shape(NamedTuple):
    """A function of `Elevation`, which `compute_shape` refreshes after each scan."""

    gradient: Float32
    """The tangent of the slope."""
    step: Float32
    """The largest height difference in 3 x 3 measured cells, less their deviations (m)."""
    roughness: Float32
    """The standard deviation of the height differences between adjacent cells (m)."""


@compile_inplace_kernel
def update_elevation(
    elevation: Elevation,
    ground: GroundObservation,
    hit_indices: Array,
    frame: ScanFrame,
    now: float,
) -> None:
    """Fuse a scan with one Kalman filter for each cell. A return overrides any interpolation."""
    states, heights, variances, times = elevation
    return_counts, sum_z, max_heights = ground[-3:]
    span_kinds, span_z, span_lengths = ground.span_kind, ground.span_z, ground.span_length
    sensor_x, sensor_y, resolution = frame.origin[0], frame.origin[1], frame.resolution
    for row in range(frame.grid_size):
        dy = (row + 0.5) * resolution - sensor_y
        for column in range(frame.grid_size):
            if return_counts[row, column] and hit_indices[row, column] < 0:
                # A return above the surface may be from grass or dust, until others repeat it.
                state, z, noise = (
                    MEASURED,
                    sum_z[row, column] / return_counts[row, column],
                    max_heights[row, column] / 2.0,
                )
                is_alone = (
                    return_counts[row, column] == 1 and span_kinds[row, column] != INTERPOLATED
                )
                noise += LONE_RETURN_NOISE * is_alone
            elif span_kinds[row, column] == INTERPOLATED and states[row, column] < MEASURED:
                state, z = ESTIMATED, span_z[row, column]
                noise = INTERPOLATION_NOISE * span_lengths[row, column]
            else:
                continue
            dx = (column + 0.5) * resolution - sensor_x
            noise += HEIGHT_NOISE + HEIGHT_NOISE_PER_METER * math.sqrt(dx * dx + dy * dy)
            innovation, gain = z - heights[row, column], 1.0
            if state == states[row, column]:
                variance = variances[row, column] + HEIGHT_DRIFT**2 * abs(now - times[row, column])
                variance = max(variance, innovation**2 / OUTLIER_VARIANCES - noise**2)
                gain = variance / (variance + noise**2)
            heights[row, column] += gain * innovation
            variances[row, column] = gain * noise**2
            states[row, column], times[row, column] = state, now


@compile_kernel
def _compute_differences(elevation: Elevation, max_difference: float) -> Array:
    """Return, for the next column and the next row: a weight, the difference and its square."""
    states, heights = elevation.state, elevation.height
    size = len(states)
    moments = np.zeros((size // 2, size // 2, 6), np.float32)
    for row in range(size - 1):
        for column in range(size - 1):
            if not states[row, column]:
                continue
            for axis in range(2):
                if states[row + axis, column + 1 - axis]:
                    difference = heights[row + axis, column + 1 - axis] - heights[row, column]
                    difference = min(max(difference, -max_difference), max_difference)
                    moments[row // 2, column // 2, 3 * axis] += 1
                    moments[row // 2, column // 2, 3 * axis + 1] += difference
                    moments[row // 2, column // 2, 3 * axis + 2] += difference * difference
    return moments


@compile_kernel
def _fill_shape(elevation: Elevation, moments: Array, resolution: float, shape: Shape) -> None:
    """`moments` is the mean of `_compute_differences` over the window round each 2 x 2 cells."""
    states, heights, variances, _ = elevation
    gradients, steps, roughnesses = shape
    size = len(states)
    block_gradients = np.zeros(moments.shape[:2], np.float32)
    block_roughnesses = np.zeros(moments.shape[:2], np.float32)
    for row in range(size // 2):
        for column in range(size // 2):
            squared_mean = variance = np.float32(0)
            for axis in (0, 3):
                if moments[row, column, axis] > 0.01:
                    # Under a quarter of the window is too little, so the rest counts as level.
                    scale = np.float32(1) / max(moments[row, column, axis], np.float32(1))
                    mean = moments[row, column, axis + 1] * scale
                    squared_mean += mean * mean
                    variance += max(moments[row, column, axis + 2] * scale - mean * mean, 0)
            block_gradients[row, column] = np.sqrt(squared_mean) / resolution
            block_roughnesses[row, column] = np.sqrt(variance)
    lows, highs = np.empty_like(heights), np.empty_like(heights)
    for row in range(size):
        for column in range(size):
            deviation = np.sqrt(variances[row, column])
            is_measured = states[row, column] == MEASURED
            lows[row, column] = heights[row, column] + deviation if is_measured else np.inf
            highs[row, column] = heights[row, column] - deviation if is_measured else -np.inf
    for row in range(size):
        for column in range(size):
            is_known = states[row, column] > UNKNOWN
            gradients[row, column] = block_gradients[row >> 1, column >> 1] * is_known
            roughnesses[row, column] = block_roughnesses[row >> 1, column >> 1] * is_known
            low, high = np.float32(np.inf), np.float32(-np.inf)
            if is_known and 0 < row < size - 1 and 0 < column < size - 1:
                for v in range(row - 1, row + 2):
                    for u in range(column - 1, column + 2):
                        low, high = min(low, lows[v, u]), max(high, highs[v, u])
            steps[row, column] = max(high - low, np.float32(0))


def compute_shape(elevation: Elevation, resolution: float, shape: Shape) -> None:
    """Overwrite `shape`. A difference counts as at most 45 degrees, so that a step is no slope."""
    window = (2 * round(SLOPE_WINDOW / resolution / 4 - 0.01) + 1,) * 2
    moments = cv2.blur(_compute_differences(elevation, resolution), window)
    _fill_shape(elevation, moments, resolution, shape)
