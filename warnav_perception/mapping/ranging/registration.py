"""Alignment of the map's heights with a new scan, which absorbs errors in odometry's z and tilt."""

import numpy as np

from warnav_perception.arrays import Array
from warnav_perception.kernels import compile_kernel
from warnav_perception.mapping.layers.elevation import Elevation
from warnav_perception.mapping.ranging.observation import ScanFrame
from warnav_perception.tuning import (
    MIN_REGISTRATION_COUNT,
    REGISTRATION_SCALE,
    REGISTRATION_TILT_PRIOR,
    SURFACE_TOLERANCE,
)

MAX_SAMPLE_COUNT = 1500
SCALE_FACTORS = (8, 4, 2, 1)  # of REGISTRATION_SCALE, in successive iterations


def estimate_height_error(
    elevation: Elevation, located: Array, heights: Array, frame: ScanFrame
) -> Array:
    """Return how far the scan's ground is above the map's: at the sensor (m), and per m of x and y.

    It is a robust least-squares fit, and zero if too few ground returns are on known cells.
    """
    stride = len(heights) // MAX_SAMPLE_COUNT + 1
    x, y, z = located[:, ::stride]
    indices = np.flatnonzero((np.abs(heights[::stride]) < SURFACE_TOLERANCE) & (x >= 0))
    cells = y[indices].astype(np.intp), x[indices].astype(np.intp)
    is_known = elevation.state[cells] > 0
    if is_known.sum() < MIN_REGISTRATION_COUNT:
        return np.zeros(3)
    errors = (z[indices] - elevation.height[cells])[is_known].astype(float)
    confidences = 1 / (1 + elevation.variance[cells][is_known] / REGISTRATION_SCALE**2)
    offsets = np.array([x, y])[:, indices[is_known]] * frame.resolution - frame.origin[:2, None]
    design = np.vstack([np.ones(len(errors)), offsets])
    prior = np.diag([0, REGISTRATION_TILT_PRIOR, REGISTRATION_TILT_PRIOR])
    plane = np.array([np.median(errors), 0, 0])
    for factor in SCALE_FACTORS:
        residuals = (errors - plane @ design) / (factor * REGISTRATION_SCALE)
        weighted = design * (confidences / (1 + residuals**2))
        plane = np.linalg.solve(weighted @ design.T + prior, weighted @ errors)
    return plane


@compile_kernel
def add_plane(heights: Array, plane: Array, frame: ScanFrame) -> None:
    """Add a `plane` from `estimate_height_error` to a grid of `heights`."""
    x_terms = (np.arange(len(heights)) + 0.5) * frame.resolution - frame.origin[0]
    x_terms = (plane[0] + plane[1] * x_terms).astype(np.float32)
    for row in range(len(heights)):
        y_term = np.float32(plane[2] * ((row + 0.5) * frame.resolution - frame.origin[1]))
        for column in range(len(x_terms)):
            heights[row, column] += x_terms[column] + y_term
