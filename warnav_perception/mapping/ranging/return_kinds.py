"""Decides whether each return is ground, an obstacle or neither."""

import math
from typing import NamedTuple

import numpy as np

from warnav_perception.arrays import Array, Pixels
from warnav_perception.kernels import compile_kernel
from warnav_perception.labels import l5
from warnav_perception.sensors.ranging.returns import BEARING_COUNT, Returns
from warnav_perception.settings import VehicleConfig
from warnav_perception.tuning import (
    MAX_DEPTH_BELOW_GROUND,
    MAX_UNDERSIDE_LENGTH,
    MIN_DYNAMIC_HEIGHT,
    MIN_UNDERSIDE_HEIGHT,
    RAY_RANGE_TOLERANCE,
)

# Kinds of return. COVERED is ground under or just behind an overhang. VEGETATION is an obstacle
# that is low enough to be grass, and that a camera labels as ground.
IGNORED, GROUND, BELOW_GROUND, COVERED, VEGETATION, OBSTACLE = range(6)


class Limits(NamedTuple):
    """The settings that kernels need, as floats. Lengths are in m."""

    max_step: float
    max_gradient: float
    headroom: float
    vegetation_height: float
    max_range: float

    @classmethod
    def from_config(cls, vehicle: VehicleConfig, max_range: float) -> "Limits":
        max_gradient = math.tan(math.radians(vehicle.max_slope))
        values = vehicle.max_step, max_gradient, vehicle.headroom, vehicle.vegetation_height
        return cls(*map(float, (*values, max_range)))


@compile_kernel
def classify_returns(
    returns: Returns,
    heights: Array,
    is_multipath: Array,
    labels: Pixels,
    camera_labels: Pixels,
    limits: Limits,
) -> Pixels:
    """Return the kind of each return, from its height above the ground (m) and its labels."""
    starts, ranges = returns.starts, returns.ranges
    kinds = np.empty(len(heights), np.uint8)
    for bearing in range(BEARING_COUNT):
        overhang_range = np.inf
        for index in range(starts[bearing + 1] - 1, starts[bearing] - 1, -1):
            height = heights[index]
            if is_multipath[index] or height > limits.headroom:
                kind = IGNORED
            elif height > (
                MIN_DYNAMIC_HEIGHT if labels[index] >= l5.PEDESTRIAN else limits.max_step
            ):
                is_low = height < limits.vegetation_height and labels[index] != l5.PEDESTRIAN
                kind = VEGETATION if is_low and camera_labels[index] == l5.DRIVABLE else OBSTACLE
                if height > MIN_UNDERSIDE_HEIGHT:
                    overhang_range = ranges[index]
            elif height < -MAX_DEPTH_BELOW_GROUND * limits.max_step:
                kind = BELOW_GROUND
            elif RAY_RANGE_TOLERANCE < ranges[index] - overhang_range < MAX_UNDERSIDE_LENGTH:
                kind = COVERED
            else:
                kind = GROUND
            kinds[index] = kind
    return kinds
