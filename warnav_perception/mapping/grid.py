"""The geometry of the square rolling grid that follows the robot, and the costmap on it."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from warnav_perception.arrays import Array, Pose
from warnav_perception.messages import Header
from warnav_perception.settings import GRID_JUMP, GridConfig

UNKNOWN, LETHAL = -1, 100  # OccupancyGrid values

Region: TypeAlias = tuple[slice, slice]
"""A range of grid rows and a range of grid columns."""


@dataclass(frozen=True)
class GridGeometry:
    """An axis-aligned grid in the fixed frame, indexed [row, column], which is [y, x]."""

    first_cell: tuple[int, int]  # x and y of cell [0, 0], in cells from the fixed frame's origin
    grid_size: int  # cells per side
    resolution: float  # m per cell

    @classmethod
    def from_center(cls, position: Array, config: GridConfig) -> "GridGeometry":
        """Center the grid on the x, y `position` (m), rounded to a multiple of GRID_JUMP."""
        jump_cells = max(1, round(GRID_JUMP / config.resolution))
        center = np.round(position / config.resolution / jump_cells) * jump_cells
        x, y = (int(coordinate) - config.grid_size // 2 for coordinate in center)
        return cls((x, y), config.grid_size, config.resolution)

    @property
    def origin(self) -> tuple[float, float]:
        """The x and y (m) of the outer corner of cell [0, 0]."""
        return self.first_cell[0] * self.resolution, self.first_cell[1] * self.resolution

    def is_centered_on(self, position: Array) -> bool:
        """Return whether the x, y `position` (m) is within GRID_JUMP of the center on both axes."""
        offset = np.abs(self.to_cells(position) - self.grid_size / 2) * self.resolution
        return bool(offset.max() < GRID_JUMP)

    def to_cells(self, points: Array) -> Array:
        """Convert x, y points (m) to fractional columns and rows, whose floor is the cell index."""
        cells: Array = points / self.resolution - self.first_cell
        return cells

    def get_cell(self, position: Array) -> tuple[int, int]:
        """Return the row and the column that contain the x, y `position` (m)."""
        column, row = np.floor(self.to_cells(position)).astype(int).tolist()
        return row, column

    def get_square(self, cell: tuple[int, int], distance: float) -> Region:
        """Return the part of the grid within `distance` (m) of `cell` on both axes."""
        radius, size = round(distance / self.resolution), self.grid_size
        rows, columns = (
            slice(min(max(index - radius, 0), size - 1), max(min(index + radius, size), 1))
            for index in cell
        )
        return rows, columns


@dataclass(frozen=True)
class Costmap:
    header: Header
    geometry: GridGeometry
    cells: Array
    """int8, grid_size x grid_size: UNKNOWN, or a cost from 0 to LETHAL."""
    ground_pose: Pose
    """The pose of the ground under the robot, in the header's frame."""

    def get_costs(self, points: Array) -> Array:
        """Return the costs at x, y `points` (... x 2, in m), and UNKNOWN outside the grid."""
        cells = np.floor(self.geometry.to_cells(np.asarray(points))).astype(int)
        is_inside = ((cells >= 0) & (cells < self.geometry.grid_size)).all(-1)
        cells = np.clip(cells, 0, self.geometry.grid_size - 1)
        return np.where(is_inside, self.cells[cells[..., 1], cells[..., 0]], UNKNOWN)

    def get_lethal_points(self) -> Array:
        """Return the x and y (N x 2, in m) of the center of each lethal cell."""
        rows, columns = np.divmod(np.flatnonzero(self.cells == LETHAL), self.geometry.grid_size)
        cells = np.column_stack([columns, rows]) + 0.5 + self.geometry.first_cell
        centers: Array = cells * self.geometry.resolution
        return centers
