"""Where beams pass through low vegetation that a camera labels drivable.

On a solid surface, a higher beam never ends nearer than a lower one, and the beams of one ring end
together. In grass they end at random, so that many pairs of adjacent returns are out of order.
"""

from typing import NamedTuple

import cv2
import numpy as np

from warnav_perception.arrays import Array, Pixels
from warnav_perception.kernels import compile_inplace_kernel
from warnav_perception.labels import l5
from warnav_perception.mapping.layers.arrays import Float32, Uint8
from warnav_perception.mapping.ranging.return_kinds import GROUND, VEGETATION
from warnav_perception.sensors.ranging.returns import BEARING_COUNT, Returns
from warnav_perception.tuning import (
    MAX_RETURN_COUNT,
    MIN_HOLE_DEPTH,
    MIN_INVERTED_FRACTION,
    RAY_RANGE_TOLERANCE,
    VEGETATION_WINDOW,
)


class Vegetation(NamedTuple):
    return_count: Float32
    """Of the low returns that a camera saw."""
    inverted_count: Float32
    """Of those that it labeled drivable, and that are out of order with a neighbor."""
    is_present: Uint8


def update_vegetation(
    vegetation: Vegetation,
    returns: Returns,
    located: Array,
    kinds: Pixels,
    camera_labels: Pixels,
    resolution: float,
) -> None:
    if camera_labels.min(initial=l5.IGNORE) == l5.IGNORE:
        return
    _count_inversions(vegetation, returns, located, kinds, camera_labels)
    excess = vegetation.inverted_count - np.float32(MIN_INVERTED_FRACTION) * vegetation.return_count
    window = (2 * round(VEGETATION_WINDOW / 2 / resolution - 0.01) + 1,) * 2
    vegetation.is_present[...] = cv2.boxFilter(excess, -1, window, normalize=False) > 1


@compile_inplace_kernel
def _count_inversions(
    vegetation: Vegetation, returns: Returns, located: Array, kinds: Pixels, camera_labels: Pixels
) -> None:
    return_counts, inverted_counts, _ = vegetation
    starts, _, _, ranges, z = returns
    for bearing in range(BEARING_COUNT):
        previous = -1
        for index in range(starts[bearing], starts[bearing + 1]):
            is_low = kinds[index] == GROUND or kinds[index] == VEGETATION
            if not is_low or camera_labels[index] == l5.IGNORE or located[0, index] < 0:
                continue
            is_inverted = previous >= 0 and (
                ranges[index] < ranges[previous] - RAY_RANGE_TOLERANCE / 2
                and z[index] > z[previous] + MIN_HOLE_DEPTH / 2
                and camera_labels[index] == l5.DRIVABLE
            )
            previous, at = index, (int(located[1, index]), int(located[0, index]))
            decay = min(1.0, MAX_RETURN_COUNT / (return_counts[at] + 1))
            return_counts[at] = (return_counts[at] + 1) * decay
            inverted_counts[at] = (inverted_counts[at] + is_inverted) * decay
