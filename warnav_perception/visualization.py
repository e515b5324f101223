"""Rendering of masks, scans, costmaps and elevation maps as BGR images."""

import math

import cv2
import numpy as np

from warnav_perception.arrays import Array, Pixels, Pose, Size
from warnav_perception.labels import l5
from warnav_perception.mapping.grid import LETHAL, UNKNOWN, Costmap, GridGeometry
from warnav_perception.mapping.terrain import Terrain
from warnav_perception.sensors.ranging.scan import Scan

LABEL_COLORS = np.ascontiguousarray(l5.PALETTE[:, None, ::-1])  # a 256 x 1 x 3 BGR colour map
WHITE = (255, 255, 255)
RING_SPACING = 5  # m
# The elevation scale (m from the robot's ground). Its ticks are evenly spaced, so that one fixed
# scale resolves both a kerb and a hill.
HEIGHT_TICKS = (-5, -2, -1, -0.3, 0, 0.3, 1, 2, 5)
HEIGHT_TICK_COLORS = (  # RGB
    (70, 50, 170),
    (50, 100, 220),
    (50, 165, 220),
    (70, 195, 175),
    (130, 195, 110),
    (215, 215, 100),
    (235, 165, 70),
    (200, 105, 70),
    (250, 225, 220),
)
HEIGHT_STEP = 0.01  # m between the entries of HEIGHT_COLOR_INDICES
HEIGHT_COLOR_INDICES = np.interp(
    np.arange(HEIGHT_TICKS[0], HEIGHT_TICKS[-1], HEIGHT_STEP),
    HEIGHT_TICKS,
    np.linspace(0, 255, len(HEIGHT_TICKS)),
).astype(np.uint8)
SHADING_GAIN = 1.5  # the relative change in brightness for a gradient of 1 towards the light
SHADING_LIMITS = (0.4, 1.4)  # relative brightness


def _build_cost_colormap() -> Pixels:
    """Return a 256 x 1 x 3 BGR colour map, indexed by cost.

    The costs of road and drivable have their mask colours, higher costs are darker, and only lethal
    is bright red.
    """
    stops = {0: l5.PALETTE[l5.ROAD], 25: l5.PALETTE[l5.DRIVABLE], 80: (200, 120, 40)}
    stops |= {90: (110, 60, 90), 98: (110, 40, 70)}
    channels = np.array(list(stops.values())).T
    colors = np.stack([np.interp(np.arange(256), list(stops), channel) for channel in channels], 1)
    colors[LETHAL], colors[UNKNOWN] = (255, 30, 30), (45, 45, 50)
    return np.ascontiguousarray(colors[:, None, ::-1], np.uint8)


def _build_height_colormap() -> Pixels:
    """Return a 256 x 1 x 3 BGR colour map, from the first of HEIGHT_TICKS to the last."""
    stops, channels = np.linspace(0, 255, len(HEIGHT_TICKS)), np.array(HEIGHT_TICK_COLORS).T
    colors = np.stack([np.interp(np.arange(256), stops, channel) for channel in channels], 1)
    return np.ascontiguousarray(colors[:, None, ::-1], np.uint8)


COST_COLORS, HEIGHT_COLORS = _build_cost_colormap(), _build_height_colormap()


def draw_overlay(image: Pixels | None, mask: Pixels) -> Pixels:
    """Return the colours of `mask` blended over `image`, or alone if `image` is None."""
    colors = cv2.applyColorMap(mask, LABEL_COLORS)
    return colors if image is None else cv2.addWeighted(image, 0.55, colors, 0.45, 0)


class TopView:
    """A square view from above, in which the robot faces up."""

    def __init__(
        self, ground_pose: Pose, image_side: int, max_range: float, rear_fraction: float
    ) -> None:
        """Show `max_range` (m) ahead of `ground_pose`, and `rear_fraction` of that behind it."""
        self.ground_pose, self._image_side, self._max_range = ground_pose, image_side, max_range
        self.scale = image_side / ((1.1 + rear_fraction) * max_range)  # pixels per metre
        rear_pixels = rear_fraction * max_range * self.scale
        self._robot_pixel = np.array([image_side / 2, image_side - rear_pixels])

    def resample_grid(self, cells: Array, geometry: GridGeometry, fill_value: float) -> Array:
        """Return the nearest of `cells` for each pixel, or `fill_value` outside the grid."""
        forward = self.ground_pose[:2, 0] / np.linalg.norm(self.ground_pose[:2, 0])
        axes = np.column_stack([(forward[1], -forward[0]), -forward])
        axes = axes / self.scale / geometry.resolution
        origin = geometry.to_cells(self.ground_pose[:2, 3]) - 0.5 - axes @ self._robot_pixel
        return cv2.warpAffine(
            cells,
            np.column_stack([axes, origin]),
            (self._image_side, self._image_side),
            flags=cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP,
            borderValue=(fill_value,),
        )

    def draw_markers(self, image: Pixels) -> None:
        """Draw the range rings and the robot on `image`, in place."""
        x, y = self._robot_pixel.astype(int).tolist()
        for distance in range(RING_SPACING, int(self._max_range) + 1, RING_SPACING):
            radius = round(distance * self.scale)
            cv2.circle(image, (x, y), radius, (130, 130, 130), 1, cv2.LINE_AA)
            draw_caption(image, f"{distance} m", (x + 4, y - radius - 4))
        cv2.fillConvexPoly(image, np.array([(x, y - 9), (x - 6, y + 7), (x + 6, y + 7)]), WHITE)


def draw_costmap(costmap: Costmap, view: TopView) -> Pixels:
    """Return `costmap` in COST_COLORS, with range rings."""
    cells = view.resample_grid(costmap.cells.view(np.uint8), costmap.geometry, UNKNOWN % 256)
    image = cv2.applyColorMap(cells, COST_COLORS)
    view.draw_markers(image)
    return image


def draw_elevation(terrain: Terrain, view: TopView) -> Pixels:
    """Return a shaded relief of `terrain`, lit from the top left, with range rings.

    HEIGHT_COLORS gives the height above the robot's ground.
    """
    heights = view.resample_grid(terrain.layers["elevation"], terrain.geometry, np.nan)
    is_unknown = np.isnan(heights)
    heights -= np.float32(view.ground_pose[2, 3])
    # The baseline spans at least two cells, or the pixels of one cell would show no gradient.
    offset = math.ceil(terrain.geometry.resolution * view.scale)
    padded = np.pad(heights, offset, constant_values=np.nan)
    rise = padded[2 * offset :, 2 * offset :] - padded[: -2 * offset, : -2 * offset]
    gain = SHADING_GAIN * view.scale / (2 * offset * math.sqrt(2))
    brightness = (1 + gain * cv2.patchNaNs(rise, 0)).clip(*SHADING_LIMITS)
    steps = (cv2.patchNaNs(heights, 0) - HEIGHT_TICKS[0]) / HEIGHT_STEP
    indices = HEIGHT_COLOR_INDICES.take(steps.astype(np.int32), mode="clip")
    colors = cv2.applyColorMap(indices, HEIGHT_COLORS)
    image = cv2.multiply(colors, cv2.merge([brightness] * 3), dtype=cv2.CV_8U)
    background = cv2.repeat(COST_COLORS[UNKNOWN, None], *is_unknown.shape)
    cv2.copyTo(background, is_unknown.view(np.uint8), image)
    view.draw_markers(image)
    return image


def draw_scan(scan: Scan, labels: Pixels, size: Size, headroom: float, max_range: float) -> Pixels:
    """Return a top view of the returns below `headroom` (m), with the scan's x axis up."""
    indices = np.flatnonzero(scan.heights < headroom)
    # Obstacles are drawn last, so that they cover the ground.
    indices = indices[np.argsort(~l5.is_navigable(labels[indices]), kind="stable")]
    scale = -size[1] / 2 / max_range
    columns, rows = (scan.points[1::-1, indices] * scale + np.array(size)[:, None] / 2).astype(int)
    inside = (columns >= 0) & (columns < size[0]) & (rows >= 0) & (rows < size[1])
    image = np.zeros((size[1], size[0], 3), np.uint8)
    image[rows[inside], columns[inside]] = LABEL_COLORS[labels[indices[inside]], 0]
    return cv2.dilate(image, np.ones((2, 2), np.uint8))


def draw_caption(image: Pixels, text: str, position: tuple[int, int]) -> None:
    """Draw `text` on `image` in place, with its bottom left corner at the pixel `position`."""
    cv2.putText(image, text, position, cv2.FONT_HERSHEY_SIMPLEX, 0.45, WHITE, 1, cv2.LINE_AA)
