"""Resamples an image by bearing and range on the ground.

The columns of a pitched camera's image are not bearings. The rows of a polar view are: a vertical
obstacle covers one contiguous run of a row, which begins where the obstacle touches the ground.
"""

import copy

import cv2
import numpy as np

from warnav_perception.arrays import Array, Pixels, Pose
from warnav_perception.errors import ImplausiblePoseError
from warnav_perception.geometry.camera_model import Camera
from warnav_perception.geometry.sensor_pose import compute_camera_heading
from warnav_perception.mapping.camera.measured_ground import MeasuredGround
from warnav_perception.mapping.camera.relief import Relief
from warnav_perception.settings import GridConfig
from warnav_perception.tuning import FLAT_GROUND_RANGE

MAX_BEARING_COUNT = 4096
MAX_RANGE_STEP = 0.05  # m
COARSE_BEARING_STEP = np.radians(2)  # rad; used to search for the field of view
MAX_BEARING = np.pi + COARSE_BEARING_STEP  # rad, to either side of the heading
# In rad and m. A change this small moves the edges of the field of view by less than their margin.
EXTRINSICS_TOLERANCE = 0.01
KNOT_SPACING = 8  # bearings between two that are projected exactly
OUTSIDE_PIXEL = 30_000.0  # a pixel coordinate outside any image, which still fits OpenCV's int16


class PolarView:
    """Remap tables, indexed [bearing, range], for one camera model and its extrinsics.

    `extrinsics` is the pose of the camera's optical frame in the ground frame.
    """

    def __init__(
        self, camera: Camera, extrinsics: Pose, grid: GridConfig, slope_margin: float
    ) -> None:
        self._camera, self._initial_extrinsics = camera, extrinsics
        self._up = np.array([0.0, 0, 1])  # the direction of heights, in the ground frame
        self._set_extrinsics(extrinsics)
        self.heading = compute_camera_heading(extrinsics)
        self.range_step = min(MAX_RANGE_STEP, grid.resolution / 2)
        range_count = round(grid.max_range / self.range_step)
        self.ranges = (np.arange(range_count) + 0.5) * self.range_step
        """The center of each range step (m)."""
        self.bearings = self._compute_visible_bearings(grid.max_range)
        """Relative to `heading` (rad)."""
        self.bearings_per_pixel = int(1 / (camera.focal_length[0] * np.diff(self.bearings)[0])) + 1
        self._knots = self.bearings.reshape(-1, KNOT_SPACING).mean(1)
        self.flat_range_count = int(
            np.searchsorted(self.ranges, FLAT_GROUND_RANGE).clip(max=range_count - 1)
        )
        """The number of range steps within FLAT_GROUND_RANGE."""
        far_ranges = self.ranges[self.flat_range_count :]
        margin_fraction = (far_ranges / FLAT_GROUND_RANGE - 1).clip(0, 1)
        slopes = np.tan(np.radians(slope_margin)) * margin_fraction
        self._margin_heights = far_ranges * slopes
        self._build_tables(np.zeros((1, range_count)))
        self.max_height = 0.0
        """The ground's largest distance from the plane (m)."""
        self.visibility: Pixels | None = None
        """For each sample on measured ground, a value from `measured_ground`."""

    def reuse_view(self, camera: Camera, extrinsics: Pose) -> "PolarView | None":
        """Update this view to `extrinsics` and return it, or return None if a new one is needed.

        The view is reused while the body's oscillation stays within EXTRINSICS_TOLERANCE.
        """
        change = np.abs(extrinsics - self._initial_extrinsics).max()
        if camera != self._camera or change > EXTRINSICS_TOLERANCE:
            return None
        if np.abs(extrinsics - self._extrinsics).max() > 1e-5:
            self._set_extrinsics(extrinsics)
            self._build_tables(np.zeros((1, len(self.ranges))))
        return self

    def apply_elevation(
        self, ground: MeasuredGround | Relief, ground_pose: Pose
    ) -> "PolarView | None":
        """Return a copy of this view that samples `ground`, or None if that adds nothing."""
        angles = self.heading + self._knots
        offsets = np.array([np.cos(angles), np.sin(angles)])[..., None] * self.ranges
        points = offsets + self.origin[:, None, None]
        profiles = ground.sample_bearings(ground_pose, points, self.ranges, self.camera_height)
        if profiles is None:
            return None
        view = copy.copy(self)
        view._up, view.max_height = ground_pose[2, :3], float(np.abs(profiles[0]).max())
        view._build_tables(profiles[0])
        view.visibility = profiles[1].repeat(KNOT_SPACING, 0)
        return view

    def sample_image(self, pixels: Pixels, interpolation: int, border_value: int) -> Pixels:
        """Resample `pixels` to [bearing, range], with `border_value` outside the image."""
        border = (cv2.BORDER_CONSTANT, (border_value,))
        return cv2.remap(pixels, *self._table, interpolation, None, *border)

    def sample_with_slope_margin(self, pixels: Pixels, border_value: int) -> Pixels:
        """Resample the ranges from `flat_range_count` on, as if the ground rose by the margin."""
        border = (cv2.BORDER_CONSTANT, (border_value,))
        return cv2.remap(pixels, *self._margin_table, cv2.INTER_NEAREST, None, *border)

    def to_ground(self, bearing_index: Array, range_index: Array) -> Array:
        """Return the x and y (N x 2, in the ground frame) of the near edge of these samples."""
        angles = self.heading + self.bearings[bearing_index]
        directions = np.column_stack([np.cos(angles), np.sin(angles)])
        points: Array = self.origin + directions * range_index[:, None] * self.range_step
        return points

    def compute_pixel_depth(self, ranges: Array) -> Array:
        """Return the approximate length of ground (m) that one pixel covers at `ranges` (m)."""
        height = self.camera_height
        depth: Array = (ranges**2 + height**2) / (height * min(self._camera.focal_length))
        return depth

    def _set_extrinsics(self, extrinsics: Pose) -> None:
        self._extrinsics, self.camera_height = extrinsics, float(extrinsics[2, 3])
        self.origin = extrinsics[:2, 3]
        """The x and y of the ground under the camera, from which bearings and ranges are taken."""

    def _compute_visible_bearings(self, max_range: float) -> Array:
        """Return bearings at most one pixel apart, so that a pole one pixel wide is sampled."""
        coarse_bearings = np.arange(-np.pi, np.pi, COARSE_BEARING_STEP)
        coarse_ranges = np.geomspace(0.05, max_range, 64)
        columns, rows = self._project_samples(coarse_bearings, coarse_ranges, np.zeros((1, 64)))
        (width, height), focal_length = self._camera.size, self._camera.focal_length[0]
        in_image = (columns >= 0) & (columns < width) & (rows >= 0) & (rows < height)
        if not in_image.any():
            raise ImplausiblePoseError(
                f"The camera sees no ground within {max_range:g} m. Check its height and pitch, "
                "and that the image's frame is an optical one (z forward, y down)."
            )
        pixel_steps = np.hypot(np.diff(columns, axis=0), np.diff(rows, axis=0))
        max_pixel_step = np.max(pixel_steps, where=in_image[1:] & in_image[:-1], initial=0)
        visible = coarse_bearings[in_image.any(1)]
        # The tables are inaccurate beyond their first and last knots, so keep those out of view.
        margin = COARSE_BEARING_STEP + KNOT_SPACING / 2 / focal_length
        first, last = max(visible[0] - margin, -MAX_BEARING), min(visible[-1] + margin, MAX_BEARING)
        bearings_per_step = max(max_pixel_step, focal_length * COARSE_BEARING_STEP)
        knot_count = int(bearings_per_step * (last - first) / COARSE_BEARING_STEP) // KNOT_SPACING
        return np.linspace(first, last, min(MAX_BEARING_COUNT, KNOT_SPACING * (knot_count + 1)))

    def _build_tables(self, heights: Array) -> None:
        """Build both tables for ground at `heights` (m), indexed [knot or 1, range]."""
        self._table = self._build_table(self.ranges, heights)
        far = np.s_[..., self.flat_range_count :]
        raised_heights = heights[far] + self._margin_heights
        self._margin_table = self._build_table(self.ranges[far], raised_heights)

    def _build_table(self, ranges: Array, heights: Array) -> tuple[Array, Array]:
        """Project the knots exactly and interpolate between them, as every frame may need this."""
        size = (len(ranges), len(self.bearings))
        columns, rows = (
            cv2.patchNaNs(cv2.resize(axis.clip(-OUTSIDE_PIXEL, OUTSIDE_PIXEL), size), OUTSIDE_PIXEL)
            for axis in self._project_samples(self._knots, ranges, heights)
        )
        return columns, rows

    def _project_samples(
        self, bearings: Array, ranges: Array, heights: Array
    ) -> tuple[Array, Array]:
        """Return the image columns and rows of ground points, indexed [bearing, range]."""
        angles, rotation = self.heading + bearings, self._extrinsics[:3, :3].T
        directions = (rotation[:, :2] @ [np.cos(angles), np.sin(angles)]).astype(np.float32)
        up, foot = (rotation @ self._up).astype(np.float32), -self.camera_height * rotation[:, 2]
        vertical = (
            up[:, None, None] * heights.astype(np.float32) + foot.astype(np.float32)[:, None, None]
        )
        return self._camera.project(directions[..., None] * ranges.astype(np.float32) + vertical)
