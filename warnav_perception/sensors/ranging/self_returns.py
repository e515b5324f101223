"""Detection of returns that move with the vehicle, and so come from its own body."""

import cv2
import numpy as np

from warnav_perception.arrays import Array, Pose
from warnav_perception.sensors.ranging.scan import Scan
from warnav_perception.settings import VehicleConfig
from warnav_perception.tuning import (
    SELF_RETURN_CELL_SIZE,
    SELF_RETURN_FRACTION,
    SELF_RETURN_RANGE,
    SELF_RETURN_SPACING,
    SELF_RETURN_TRAVEL,
)

GRID_SIZE = round(2 * SELF_RETURN_RANGE / SELF_RETURN_CELL_SIZE)


class SelfReturnDetector:
    """Finds obstacles that keep their position in the vehicle's frame while it travels.

    They are only reported, since a person who walks beside the vehicle would look the same.
    """

    def __init__(self, vehicle: VehicleConfig) -> None:
        self._vehicle = vehicle
        self._last_position: Array | None = None
        self._travel = 0.0
        self._occupied_grids: list[Array] = []
        self.outline: dict[str, float] = {}
        """The body parameters (m) that would mask the returns found so far, if there are any."""

    def add_scan(self, scan: Scan, extrinsics: Pose, robot_pose: Pose) -> None:
        position = robot_pose[:2, 3]
        if self._last_position is not None:
            distance = float(np.linalg.norm(position - self._last_position))
            if distance < SELF_RETURN_SPACING:
                return
            self._travel += min(distance, 4 * SELF_RETURN_SPACING)
        self._last_position = position
        is_obstacle = scan.blocked & (scan.returns.ranges < SELF_RETURN_RANGE)
        is_obstacle &= (scan.heights > 0) & (scan.heights < self._vehicle.headroom)
        cells = (scan.points[:2, is_obstacle] + SELF_RETURN_RANGE) / SELF_RETURN_CELL_SIZE
        occupied = np.zeros((GRID_SIZE, GRID_SIZE), np.uint8)
        occupied[tuple(cells.astype(int).clip(0, GRID_SIZE - 1))] = 1
        self._occupied_grids.append(occupied)
        if self._travel >= SELF_RETURN_TRAVEL:
            self._update_outline(np.mean(self._occupied_grids, 0), extrinsics[:2, 3])
            self._travel, self._occupied_grids = 0.0, []

    def _update_outline(self, fractions: Array, sensor_position: Array) -> None:
        # A wall along the path keeps its position too, but it extends to the limit of the range.
        occupied = cv2.dilate((fractions > 0).view(np.uint8), np.ones((3, 1), np.uint8))
        components = cv2.connectedComponents(occupied)[1]
        offsets = (np.indices(fractions.shape) + 0.5) * SELF_RETURN_CELL_SIZE - SELF_RETURN_RANGE
        is_outer = np.hypot(*offsets) > SELF_RETURN_RANGE - 2 * SELF_RETURN_CELL_SIZE
        is_body = (fractions >= SELF_RETURN_FRACTION) & ~np.isin(components, components[is_outer])
        if not is_body.any():
            return
        x, y = offsets[:, is_body] + sensor_position[:, None]
        extents = {
            "body_front": x.max() + SELF_RETURN_CELL_SIZE,
            "body_back": SELF_RETURN_CELL_SIZE - x.min(),
            "body_width": 2 * (np.abs(y).max() + SELF_RETURN_CELL_SIZE),
        }
        self.outline = {
            name: max(round(float(extent), 1), self.outline.get(name, getattr(self._vehicle, name)))
            for name, extent in extents.items()
        }
