"""Edges of obstacles that parallax places well above a camera's plane, such as a barrier arm."""

from typing import NamedTuple

import numpy as np

from warnav_perception.arrays import Array
from warnav_perception.mapping.camera.parallax import PinholeView
from warnav_perception.mapping.grid import GridGeometry
from warnav_perception.mapping.layers.arrays import Float32, Uint8
from warnav_perception.tuning import PARALLAX_CLEARING_MARGIN

# A point that one frame measured is only a candidate, which a second frame confirms.
NONE, CANDIDATE, CONFIRMED, LETHAL_OVERHANG = range(4)
ADJACENT_OFFSETS = np.mgrid[-1:2, -1:2].reshape(2, -1, 1)


class Overhangs(NamedTuple):
    state: Uint8
    z: Float32
    clearing_count: Uint8


def update_overhangs(
    overhangs: Overhangs,
    points: Array,
    view: PinholeView,
    geometry: GridGeometry,
    clear_frames: int,
) -> None:
    """Add `points` (N x 3, fixed frame), and clear those through which `view` shows ground.

    Ground that shows under one is no evidence against it.
    """
    states = overhangs.state
    cells = np.divmod(np.flatnonzero(states > NONE), geometry.grid_size)
    if len(cells[0]):
        centers = (np.column_stack(cells[::-1]) + 0.5 + geometry.first_cell) * geometry.resolution
        is_empty = view.test_ground(
            np.column_stack([centers, overhangs.z[cells]]), PARALLAX_CLEARING_MARGIN
        )
        counts = overhangs.clearing_count[cells] = (overhangs.clearing_count[cells] + 1) * is_empty
        states[cells] *= counts < np.where(states[cells] == CANDIDATE, 1, clear_frames)
    if not len(points):
        return
    indices = np.floor(geometry.to_cells(points[:, :2])).astype(int).clip(1, geometry.grid_size - 2)
    cells = indices[:, 1], indices[:, 0]
    is_repeated = states[tuple(np.array(cells)[:, None] + ADJACENT_OFFSETS)].any(0)
    states[cells] = np.maximum(states[cells], np.where(is_repeated, CONFIRMED, CANDIDATE))
    overhangs.z[cells], overhangs.clearing_count[cells] = points[:, 2], 0
