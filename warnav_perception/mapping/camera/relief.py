"""The ground's departure from a camera's assumed plane, from triangulated boundary points."""

import cv2
import numpy as np

from warnav_perception.arrays import Array, Pose
from warnav_perception.geometry.transforms import invert_pose, transform_points
from warnav_perception.mapping.camera.measured_ground import BEHIND_CREST
from warnav_perception.mapping.camera.parallax import PinholeView
from warnav_perception.tuning import (
    MAX_RELIEF_GRADIENT,
    MIN_CELL_POINT_COUNT,
    MIN_RELIEF_GRADIENT,
    MIN_RISING_CELL_COUNT,
    OCCLUSION_DEPTH,
    PARALLAX_CLEARING_MARGIN,
    RELIEF_CELL_SIZE,
    RELIEF_LENGTH,
    RELIEF_NOISE_RATIO,
    RELIEF_POINT_COUNT,
)

MAX_CELL_COUNT = 96
COARSE_SHAPE = (12, 20)  # bearings and ranges at which the regression is evaluated


class Relief:
    """Regresses the gradient from the wheels to the ground, with the plane as its prior."""

    def __init__(self) -> None:
        self._points = np.empty((0, 3))

    def add_points(self, points: Array, view: PinholeView) -> None:
        """Add boundary `points` (N x 3). Forget the oldest, and those that `view` contradicts."""
        kept_points = self._points[~view.test_ground(self._points, PARALLAX_CLEARING_MARGIN)]
        self._points = np.vstack([kept_points, points])[-RELIEF_POINT_COUNT:]

    def sample_bearings(
        self, ground_pose: Pose, points: Array, ranges: Array, camera_height: float
    ) -> tuple[Array, Array] | None:
        """As `MeasuredGround.sample_bearings`. Return None if the ground is on the plane."""
        centers, gradients, counts = self._summarize_cells(ground_pose)
        if (gradients > MIN_RELIEF_GRADIENT).sum() < MIN_RISING_CELL_COUNT:
            return None
        noise = RELIEF_NOISE_RATIO * (1 + MIN_CELL_POINT_COUNT / counts)
        covariance = _compute_covariance(centers, centers) + np.diag(noise)
        coarse_points = cv2.resize(np.dstack(list(points)), COARSE_SHAPE[::-1]).reshape(-1, 2)
        mean = _compute_covariance(coarse_points, centers) @ np.linalg.solve(covariance, gradients)
        # A descent is ignored, since an error in odometry would then move obstacles further away.
        mean = (mean - MIN_RELIEF_GRADIENT).clip(0)
        if not mean.any():
            return None
        heights = cv2.resize(mean.reshape(COARSE_SHAPE), points.shape[:0:-1]) * ranges
        sight_gradients = np.maximum.accumulate((heights - camera_height) / ranges, axis=1)
        visible_heights = camera_height + sight_gradients * ranges
        return visible_heights, (visible_heights > heights + OCCLUSION_DEPTH) * np.uint8(
            BEHIND_CREST
        )

    def _summarize_cells(self, ground_pose: Pose) -> tuple[Array, Array, Array]:
        """Return the x and y, median gradient and point count of each cell."""
        points = transform_points(self._points, invert_pose(ground_pose))
        gradients = points[:, 2] / np.hypot(points[:, 0], points[:, 1]).clip(RELIEF_CELL_SIZE)
        is_ground = np.abs(gradients) < MAX_RELIEF_GRADIENT  # and not an overhang
        points, gradients = points[is_ground], gradients[is_ground]
        keys = np.floor(points[:, :2] / RELIEF_CELL_SIZE).clip(-500, 500) @ (1, 1024)
        order = np.argsort(keys + gradients)  # by cell, and within it by gradient
        _, starts, counts = np.unique(keys[order], return_index=True, return_counts=True)
        cells = np.argsort(-counts)[: min(MAX_CELL_COUNT, (counts >= MIN_CELL_POINT_COUNT).sum())]
        medians = order[starts[cells] + counts[cells] // 2]
        return points[medians, :2], gradients[medians], counts[cells]


def _compute_covariance(first: Array, second: Array) -> Array:
    """Return the prior of the gradients. It grows with range, as with a constant curvature."""
    x, y = (first[:, axis, None] - second[:, axis] for axis in range(2))
    scales = np.outer(np.hypot(*first.T), np.hypot(*second.T)) / RELIEF_LENGTH**2
    covariance: Array = scales * np.exp((x * x + y * y) / (-2 * RELIEF_LENGTH**2))
    return covariance
