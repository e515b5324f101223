"""Cells that beams passed over or through without finding ground: holes, drops and water."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from warnav_perception.arrays import Pixels
from warnav_perception.kernels import compile_inplace_kernel
from warnav_perception.mapping.layers.arrays import Uint8, dilate_cells
from warnav_perception.mapping.layers.elevation import ESTIMATED, MEASURED, Elevation
from warnav_perception.mapping.ranging.observation import GroundObservation
from warnav_perception.mapping.ranging.profiles import (
    INTERPOLATED,
    NEARBY_DROP,
    POSSIBLE_DROP,
    PROVEN_DROP,
)
from warnav_perception.tuning import MAX_CLEARING_GAP, MIN_HOLE_CELL_COUNT, MIN_LETHAL_CELL_COUNT


class NegativeObstacles(NamedTuple):
    kind: Uint8
    """0, or a kind of drop from `profiles`."""


@compile_inplace_kernel
def update_negative_obstacles(
    drops: NegativeObstacles, elevation: Elevation, ground: GroundObservation, max_step: float
) -> None:
    """Mark the scan's drops. Only ground returns in a cell, or close to both sides, clear one."""
    kinds, span_kinds, return_counts = drops.kind, ground.span_kind, ground.return_count
    states, heights, variances, _ = elevation
    for row in range(len(kinds)):
        for column in range(len(kinds)):
            if return_counts[row, column]:
                kinds[row, column] = 0
            elif span_kinds[row, column] == INTERPOLATED:
                kinds[row, column] *= ground.span_length[row, column] > MAX_CLEARING_GAP
            elif span_kinds[row, column] > INTERPOLATED:
                # Ground that was measured stays, unless a beam has now passed through it.
                depth = heights[row, column] - ground.span_z[row, column]
                is_pierced = depth > max_step + 2 * math.sqrt(variances[row, column])
                if states[row, column] < MEASURED or is_pierced:
                    kinds[row, column] = max(kinds[row, column], span_kinds[row, column])
                    states[row, column] = min(states[row, column], ESTIMATED) * (not is_pierced)


def filter_drops(drops: NegativeObstacles) -> Pixels:
    """Return 0, POSSIBLE_DROP or PROVEN_DROP, with no narrow strips and with a margin."""
    is_marked = cv2.min(drops.kind, np.ones_like(drops.kind))
    counts = cv2.boxFilter(is_marked, -1, (3, 3), normalize=False)
    is_possible = dilate_cells((counts >= MIN_HOLE_CELL_COUNT) & (drops.kind > 0), 1)
    is_proven = (counts >= MIN_HOLE_CELL_COUNT) & (drops.kind == PROVEN_DROP)
    is_proven |= (counts >= MIN_LETHAL_CELL_COUNT) & (drops.kind == NEARBY_DROP)
    kinds: Pixels = np.maximum(
        is_possible * np.uint8(POSSIBLE_DROP), is_proven * np.uint8(PROVEN_DROP)
    )
    return kinds
