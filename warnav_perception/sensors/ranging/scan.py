"""A leveled point cloud, with the returns that its geometry alone shows to be non-traversable."""

import math
from functools import cached_property

import cv2
import numpy as np

from warnav_perception.arrays import Array, Pixels, Pose
from warnav_perception.kernels import compile_kernel
from warnav_perception.labels import l5
from warnav_perception.sensors.clouds import Cloud
from warnav_perception.sensors.ranging.deskew import deskew_points
from warnav_perception.sensors.ranging.ground import (
    detect_multipath,
    estimate_wheel_level,
    find_ground_returns,
)
from warnav_perception.sensors.ranging.levelling import estimate_leveling_rotation
from warnav_perception.sensors.ranging.range_image import RangeImage
from warnav_perception.sensors.ranging.returns import Returns, compute_directions, sort_by_direction
from warnav_perception.sensors.ranging.surface import fit_surface, get_cell_index, sample_surface
from warnav_perception.settings import VehicleConfig
from warnav_perception.tuning import (
    MAX_DEPTH_BELOW_GROUND,
    MIN_STEP_FRACTION,
    STEP_CELL_SIZE,
    SURFACE_CELL_SIZE,
    SURFACE_GRID_SIZE,
)

MAX_VALID_RANGE = 1000.0  # m
MIN_SENSOR_HEIGHT = 0.05  # m; extrinsics with less do not locate the ground
STEP_GRID_SIZE = 400  # cells per side


class Scan:
    """The valid returns of a cloud, excluding those from the vehicle's own body.

    Per-point arrays have one value for each of these returns, in the order of `returns`. The scan's
    frame has the sensor's origin, and is level.
    """

    def __init__(
        self,
        cloud: Cloud,
        vehicle: VehicleConfig,
        extrinsics: Pose | None,
        twist: Array | None = None,
    ) -> None:
        """`extrinsics` is the sensor's frame in the ground frame.

        If it is None, the rotation is estimated from the ground plane in `cloud`. With `twist`, the
        ground frame's velocity, a cloud that has times is deskewed.
        """
        with np.errstate(over="ignore", invalid="ignore"):
            sensor_points = np.require(cloud.points.T, np.float32, ["C", "W"])
        self.cloud_point_count = len(cloud.points)
        self.rotation = _find_rotation(sensor_points) if extrinsics is None else extrinsics[:3, :3]
        """From the sensor's frame to the scan's frame."""
        position = np.zeros(3) if extrinsics is None else extrinsics[:3, 3]
        half_width = vehicle.body_width / 2
        body = [-vehicle.body_back, -half_width, vehicle.body_front, half_width]
        points, indices = _level_points(
            sensor_points,
            np.array(self.rotation, np.float32, order="C"),
            np.array(body - np.tile(position[:2], 2), np.float32),
        )
        directions = compute_directions(points)
        self.beam_directions: tuple[Array, Array] = directions[:2]
        """The azimuths and elevations (rad) before deskewing, in the cloud's order."""
        if cloud.times is not None and twist is not None and extrinsics is not None:
            points = deskew_points(points, cloud.times.take(indices), twist, position)
            directions = compute_directions(points)

        order, starts = sort_by_direction(*directions[:2])
        cloud_indices, values = _gather_returns(order, indices, points, *directions)
        self.cloud_indices: Array = cloud_indices
        """The index in `cloud` of each return."""
        self.points: Array = values[:3]
        """3 x N, in the scan's frame (m)."""
        self.returns = Returns(starts, values[3], values[4], values[5], values[2])
        self.intensity = (
            None if cloud.intensity is None else cloud.intensity.take(self.cloud_indices)
        )

        sensor_height = float(position[2]) if position[2] >= MIN_SENSOR_HEIGHT else None
        self.wheel_level = estimate_wheel_level(self.returns, sensor_height)
        """The z of the ground under the sensor (m)."""
        self.is_multipath: Array = detect_multipath(self.returns)
        step = float(vehicle.max_step)
        ground_indices = find_ground_returns(
            self.returns, self.is_multipath, self.wheel_level, step
        )
        surface = fit_surface(self.points, ground_indices, self.wheel_level, step)
        heights, step_heights, blocked = _apply_limits(
            self.points,
            surface,
            _detect_steep_cells(surface, vehicle.max_slope),
            cv2.erode(_find_cell_minima(self.points, self.is_multipath), np.ones((3, 3), np.uint8)),
            step,
        )
        self.heights: Array = heights
        """Each return's height above the ground (m)."""
        self.step_heights: Array = step_heights
        """The same, or the height of the step that it is on, if that exceeds `max_step`."""
        self.blocked: Array = blocked | (not len(ground_indices))
        """Whether each return exceeds `max_step` or `max_slope`. Without ground, all do."""

    @cached_property
    def range_image(self) -> RangeImage:
        return RangeImage(self.returns)

    def apply_geometric_limits(self, labels: Pixels) -> Pixels:
        """Return `labels`, one for each return, with no navigable label on a blocked return."""
        return l5.remove_navigable(labels, self.blocked)

    def expand_labels_to_cloud(self, labels: Pixels) -> Pixels:
        """Return a label for each point of the cloud, with IGNORE for those not in the scan."""
        cloud_labels = np.full(self.cloud_point_count, l5.IGNORE, np.uint8)
        cloud_labels[self.cloud_indices] = labels
        return cloud_labels


def _find_rotation(sensor_points: Array) -> Array:
    points, _ = _level_points(sensor_points, np.eye(3, dtype=np.float32), np.zeros(4, np.float32))
    return estimate_leveling_rotation(points) if points.size else np.eye(3)


def _detect_steep_cells(surface: Array, max_slope: float) -> Array:
    scale = 1 / 8 / SURFACE_CELL_SIZE
    x, y = (cv2.Sobel(surface, -1, dx, dy, scale=scale) for dx, dy in ((1, 0), (0, 1)))
    return cv2.magnitude(x, y) > math.tan(math.radians(max_slope))


@compile_kernel
def _level_points(points: Array, rotation: Array, body: Array) -> tuple[Array, Array]:
    """Return the rotated valid `points` (3 x N) that are outside `body`, and their indices.

    `body` is the minimum x and y, and the maximum x and y, of a rectangle in the level frame (m).
    """
    leveled, indices, count = np.empty_like(points), np.empty(points.shape[1], np.int64), 0
    for index in range(points.shape[1]):
        x, y, z = points[0, index], points[1, index], points[2, index]
        for axis in range(3):
            row = rotation[axis]
            leveled[axis, count] = row[0] * x + row[1] * y + row[2] * z
        is_valid = 0 < x * x + y * y + z * z < MAX_VALID_RANGE**2
        is_body = body[0] < leveled[0, count] < body[2] and body[1] < leveled[1, count] < body[3]
        indices[count] = index
        count += is_valid and not is_body
    if count < points.shape[1]:
        leveled = leveled[:, :count].copy()
    return leveled, indices[:count]


@compile_kernel
def _gather_returns(
    order: Array, indices: Array, points: Array, azimuths: Array, elevations: Array, ranges: Array
) -> tuple[Array, Array]:
    """Return `indices`, and the other arguments as the rows of one array, in `order`."""
    values = np.empty((6, len(order)), np.float32)
    for row, source in enumerate((points[0], points[1], points[2], azimuths, elevations, ranges)):
        for index in range(len(order)):
            values[row, index] = source[order[index]]
    return indices[order], values


@compile_kernel
def _find_cell_minima(points: Array, is_multipath: Array) -> Array:
    minima = np.full(STEP_GRID_SIZE**2, np.inf, np.float32)
    max_offset = STEP_CELL_SIZE * (STEP_GRID_SIZE // 2 - 3)
    for index in range(points.shape[1]):
        x, y = points[0, index], points[1, index]
        if max(abs(x), abs(y)) < max_offset and not is_multipath[index]:
            cell = get_cell_index(x, y, STEP_CELL_SIZE, STEP_GRID_SIZE)
            minima[cell] = min(minima[cell], points[2, index])
    return minima.reshape(STEP_GRID_SIZE, STEP_GRID_SIZE)


@compile_kernel
def _apply_limits(
    points: Array, surface: Array, is_steep: Array, minima: Array, max_step: float
) -> tuple[Array, Array, Array]:
    """Return the `heights`, `step_heights` and `blocked` of a Scan.

    The surface is too coarse to resolve a step, so `minima` has the lowest return near each cell.
    """
    heights, blocked = np.empty(points.shape[1], np.float32), np.empty(points.shape[1], np.bool_)
    step_heights, flat_minima, flat_is_steep = (
        np.empty_like(heights),
        minima.ravel(),
        is_steep.ravel(),
    )
    for index in range(points.shape[1]):
        x, y, z = points[0, index], points[1, index], points[2, index]
        heights[index] = height = z - sample_surface(surface, x, y)
        step = z - flat_minima[get_cell_index(x, y, STEP_CELL_SIZE, STEP_GRID_SIZE)]
        # Both the top and the foot are near the surface. A lower foot is a hole or a reflection.
        is_step = (
            step > max_step >= height > MIN_STEP_FRACTION * max_step and step - height < max_step
        )
        step_heights[index] = step if is_step else height
        blocked[index] = (
            (height < -MAX_DEPTH_BELOW_GROUND * max_step)
            | (max(height, step) > max_step)
            | flat_is_steep[get_cell_index(x, y, SURFACE_CELL_SIZE, SURFACE_GRID_SIZE)]
        )
    return heights, step_heights, blocked
