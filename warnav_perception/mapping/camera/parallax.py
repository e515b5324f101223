"""Triangulates the boundary of the ground in a camera's masks, from the camera's own motion.

Each boundary pixel is searched along its ray for the distance at which it also lies on the boundary
in several earlier masks. Poor odometry makes those disagree, and then nothing is measured.
"""

from collections import deque
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from warnav_perception.arrays import Array, Pixels, Pose
from warnav_perception.geometry.camera_model import MAX_CACHED_CAMERAS, Camera
from warnav_perception.geometry.transforms import invert_pose, transform_points
from warnav_perception.kernels import compile_inplace_kernel, compile_kernel
from warnav_perception.labels import l5
from warnav_perception.sensors.segmentation import resize_labels
from warnav_perception.tuning import (
    DEPTH_MARGIN_FRACTION,
    KEYFRAME_SPACING,
    MATCH_MARGIN,
    MAX_DEPTH_RATIO,
    MAX_MATCH_ERROR,
    MAX_PARALLAX_DEPTH,
    MIN_HORIZON_GRADIENT,
    MIN_PARALLAX_DEPTH,
    OUTLIER_ERROR,
)

MAX_WIDTH = 640  # pixels
COLUMN_COUNT, MAX_POINT_COUNT = 96, 256  # sampled in each mask
KEYFRAME_AGES = (1, 2, 4, 7)  # in keyframes before the newest, which may be too near
MIN_KEYFRAME_COUNT = 2
EDGE_MARGIN = 3  # pixels
DEPTHS = np.geomspace(MIN_PARALLAX_DEPTH, 2 * MAX_PARALLAX_DEPTH, 160).astype(np.float32)


@dataclass(frozen=True)
class PinholeView:
    """A mask without lens distortion."""

    labels: Pixels
    camera: Camera
    pose: Pose
    """The optical frame in the fixed frame."""

    @classmethod
    def from_labels(cls, labels: Pixels, camera: Camera, pose: Pose) -> "PinholeView":
        width = min(MAX_WIDTH, labels.shape[1])
        size = (width, max(1, round(len(labels) * width / labels.shape[1])))
        labels, camera = resize_labels(labels, size), camera.resize_to(size)
        if camera.fisheye or any(camera.distortion):
            border = (cv2.BORDER_CONSTANT, (l5.IGNORE,))
            labels = cv2.remap(
                labels, *_build_undistortion(camera), cv2.INTER_NEAREST, None, *border
            )
        pinhole = Camera(size, camera.focal_length, camera.principal_point)
        return cls(labels, pinhole, pose)

    def test_ground(self, points: Array, margin: int) -> Array:
        """Return which `points` (N x 3) project onto ground, by at least `margin` pixels."""
        columns, rows = self.camera.project(transform_points(points, invert_pose(self.pose)).T)
        is_ground: Array = (columns >= 0) & (columns < self.labels.shape[1] - 1)
        is_ground &= (rows >= margin) & (rows < len(self.labels) - margin - 1)
        columns, rows = (axis[is_ground].round().astype(int) for axis in (columns, rows))
        window = self.labels[rows + np.arange(-margin, margin + 1)[:, None], columns]
        is_ground[is_ground] = l5.is_navigable(window).all(0)
        return is_ground


class BoundaryTriangulator:
    def __init__(self) -> None:
        # Each has a view, and its signed distance to the ground's boundary (pixels).
        self._keyframes: deque[tuple[PinholeView, Array]] = deque(maxlen=max(KEYFRAME_AGES) + 1)

    def triangulate_boundary(self, view: PinholeView, ground_pose: Pose) -> Array:
        """Return the points (N x 3, fixed frame) where the ground ends below a static obstacle.

        Of the depths that match, each has the one that is nearest the plane of `ground_pose`.
        """
        keyframes = self._keyframes
        if keyframes and keyframes[-1][0].camera != view.camera:
            keyframes.clear()
        offset = view.pose[:3, 3] - keyframes[-1][0].pose[:3, 3] if keyframes else np.inf
        if np.linalg.norm(offset) >= KEYFRAME_SPACING:
            keyframes.append((view, _compute_signed_distances(view.labels)))
        selected = [keyframes[-1 - age] for age in KEYFRAME_AGES if age < len(keyframes)]
        if len(selected) < MIN_KEYFRAME_COUNT:
            return np.empty((0, 3))
        rays, matrix = _find_boundary_rays(view), view.camera.matrix
        errors = np.zeros((len(rays), len(DEPTHS)), np.float32)
        counts = np.zeros(errors.shape, np.uint8)
        for keyframe, distances in selected:
            projection = (matrix @ (invert_pose(keyframe.pose) @ view.pose)[:3]).astype(np.float32)
            _add_match_errors(rays, DEPTHS, projection, distances, errors, counts)
        depths = _select_depths(errors, counts, DEPTHS)
        *normal, height = (invert_pose(ground_pose) @ view.pose)[2]
        # The horizon lies along the motion, so it matches at any depth that nothing occludes.
        is_measured = (depths[0] > 0) & (np.abs(rays @ normal) > MIN_HORIZON_GRADIENT)
        rays, (nearest, furthest) = rays[is_measured], depths[:, is_measured]
        margin = (furthest - nearest) * DEPTH_MARGIN_FRACTION
        plane_depths = (-height / (rays @ normal)).clip(nearest + margin, furthest - margin)
        return transform_points(rays * plane_depths[:, None], view.pose)


@lru_cache(MAX_CACHED_CAMERAS)
def _build_undistortion(camera: Camera) -> tuple[Array, Array]:
    rows, columns = np.indices(camera.size[::-1])
    rays = np.tensordot(np.linalg.inv(camera.matrix), [columns, rows, np.ones(rows.shape)], 1)
    x, y = (np.nan_to_num(axis, nan=-1).astype(np.float32) for axis in camera.project(rays))
    return x, y


def _compute_signed_distances(labels: Pixels) -> Array:
    """Return the distance to the boundary (pixels): positive on ground, up to OUTLIER_ERROR."""
    is_ground = l5.is_navigable(labels).view(np.uint8)
    inside, outside = (
        cv2.distanceTransform(mask, cv2.DIST_L2, 3) for mask in (is_ground, 1 - is_ground)
    )
    distances: Array = inside - outside - (is_ground - np.float32(0.5))
    return distances.clip(-OUTLIER_ERROR, OUTLIER_ERROR)


def _find_boundary_rays(view: PinholeView) -> Array:
    """Return rays (N x 3, with z = 1) to where ground has background or a vehicle above it."""
    labels, stride = view.labels, max(1, view.labels.shape[1] // COLUMN_COUNT)
    sampled = labels[:-EDGE_MARGIN, EDGE_MARGIN:-EDGE_MARGIN:stride]
    is_obstacle = (sampled[:-1] == l5.BACKGROUND) | (sampled[:-1] == l5.VEHICLE)
    rows, columns = np.nonzero(is_obstacle & l5.is_navigable(sampled[1:]))
    columns = columns * stride + EDGE_MARGIN
    # The side of a pole or a wall is a boundary too, but it is above the ground.
    is_base = l5.is_navigable(
        labels[rows + EDGE_MARGIN, columns + EDGE_MARGIN * np.array([[-1], [1]])]
    ).all(0)
    pixels = np.column_stack([columns, rows + 0.5])[is_base]
    pixels = pixels[:: len(pixels) // MAX_POINT_COUNT + 1]
    offsets = (pixels - view.camera.principal_point) / view.camera.focal_length
    return np.column_stack([offsets, np.ones(len(offsets))]).astype(np.float32)


@compile_inplace_kernel
def _add_match_errors(
    rays: Array, depths: Array, projection: Array, distances: Array, errors: Array, counts: Array
) -> None:
    """Add, for each ray and depth, the point's distance from the boundary in one keyframe."""
    height, width = distances.shape
    p = projection
    for index in range(len(rays)):
        x, y = rays[index, 0], rays[index, 1]
        u, v = p[0, 0] * x + p[0, 1] * y + p[0, 2], p[1, 0] * x + p[1, 1] * y + p[1, 2]
        w = p[2, 0] * x + p[2, 1] * y + p[2, 2]
        for step, depth in enumerate(depths):
            scale = np.float32(1) / (w * depth + p[2, 3])
            column, row = (u * depth + p[0, 3]) * scale, (v * depth + p[1, 3]) * scale
            if scale > 0 and 0 <= column < width - 1 and 0 <= row < height - 1:
                left, top = int(column), int(row)
                a, b = column - np.float32(left), row - np.float32(top)
                upper = distances[top, left] + a * (distances[top, left + 1] - distances[top, left])
                lower = distances[top + 1, left]
                lower += a * (distances[top + 1, left + 1] - lower)
                errors[index, step] += abs(upper + b * (lower - upper))
                counts[index, step] += 1


@compile_kernel
def _select_depths(errors: Array, counts: Array, depths: Array) -> Array:
    """Return each ray's least and greatest matching depth (2 x N), or 0 if they are far apart."""
    selected = np.zeros((2, len(errors)), np.float32)
    means = np.empty(len(depths), np.float32)
    for index in range(len(errors)):
        for step in range(len(depths)):
            count = counts[index, step]
            means[step] = errors[index, step] / count if count >= MIN_KEYFRAME_COUNT else np.inf
        best, nearest, furthest = means.min(), np.inf, 0.0
        for step in range(len(depths)):
            if means[step] < best + MATCH_MARGIN:
                nearest, furthest = min(nearest, depths[step]), depths[step]
        is_unique = furthest < min(MAX_DEPTH_RATIO * nearest, MAX_PARALLAX_DEPTH)
        if best < MAX_MATCH_ERROR and is_unique and nearest > depths[0]:
            selected[0, index], selected[1, index] = nearest, furthest
    return selected
