"""The preview video: the labeled images and scans, next to the costmap and the elevation map."""

import math
import textwrap
from collections.abc import Mapping
from pathlib import Path

import cv2
import numpy as np

from warnav_perception.arrays import Pixels
from warnav_perception.errors import DependencyError, OutputError
from warnav_perception.labels import l5
from warnav_perception.mapping.grid import LETHAL, UNKNOWN, Costmap
from warnav_perception.messages import NANOSECONDS
from warnav_perception.pipeline import LabeledFrame, LabeledScan
from warnav_perception.scheduler import FrameResult
from warnav_perception.sensors.segmentation import resize_labels
from warnav_perception.settings import DEPTH, LIDAR, Settings, Stream
from warnav_perception.visualization import (
    COST_COLORS,
    HEIGHT_COLORS,
    HEIGHT_TICKS,
    LABEL_COLORS,
    TopView,
    draw_caption,
    draw_costmap,
    draw_elevation,
    draw_overlay,
    draw_scan,
)

# In pixels. The costmap and elevation panels are squares, to the right of the sensor panel.
SENSOR_PANEL_WIDTH, PANEL_HEIGHT, LEGEND_HEIGHT = 848, 480, 32
ELEVATION_PANEL_LEFT = SENSOR_PANEL_WIDTH + PANEL_HEIGHT
HEIGHT_SCALE_WIDTH = 360
MAX_FRAME_RATE = 60  # Hz
FRONT_VIEW_REAR_FRACTION = 0.3  # of max_range, shown behind a robot that has no named sensors


class PreviewWriter:
    """Writes an MP4 file that shows every named sensor, or else the camera if there is one."""

    def __init__(
        self,
        path: Path,
        settings: Settings,
        frame_counts: Mapping[Stream, int],
        duration_ns: int,
        title: str,
    ) -> None:
        """`frame_counts` has each sensor's number of frames in the bag's `duration_ns`."""
        self._path, self._settings, self._title = path, settings, title
        self.has_elevation_panel = any(stream.role in (LIDAR, DEPTH) for stream in settings.streams)
        """Whether a sensor measures the elevation, so that results should have their `terrain`."""
        self._width = ELEVATION_PANEL_LEFT + PANEL_HEIGHT * self.has_elevation_panel
        streams = list(frame_counts) if settings.has_named_sensors else list(frame_counts)[:1]
        self._latest_results: dict[Stream, FrameResult | None] = dict.fromkeys(streams)
        # The video has one frame for each frame of this stream.
        self._pacing_stream = max(streams, key=frame_counts.__getitem__)
        self._unwritten_result: FrameResult | None = None
        self._has_pacing_frame, self._frame_count = False, 0
        frame_rate = (frame_counts[self._pacing_stream] - 1) * NANOSECONDS / max(duration_ns, 1)
        frame_rate = round(min(MAX_FRAME_RATE, max(1, frame_rate)), 2)
        codec = cv2.VideoWriter.fourcc(*"mp4v")
        video_size = (self._width, PANEL_HEIGHT + LEGEND_HEIGHT)
        self._video = cv2.VideoWriter(str(path), codec, frame_rate, video_size)
        if not self._video.isOpened():
            raise DependencyError("This OpenCV cannot write MP4. Install one that has FFmpeg.")

    def add_result(self, result: FrameResult) -> None:
        """Store `result`. A frame is drawn once the other sensors have had their turn as well."""
        if result.stream not in self._latest_results:
            return
        if result.stream == self._pacing_stream:
            self._write_frame()
            self._has_pacing_frame = True
        self._latest_results[result.stream] = result
        if result.costmap or not (self._unwritten_result and self._unwritten_result.costmap):
            self._unwritten_result = result

    def _write_frame(self) -> None:
        if self._has_pacing_frame and (result := self._unwritten_result):
            image = np.zeros((PANEL_HEIGHT + LEGEND_HEIGHT, self._width, 3), np.uint8)
            _draw_sensors_and_costmap(image, self._latest_results, result, self._settings)
            if self.has_elevation_panel:
                _draw_elevation_panel(image[:, ELEVATION_PANEL_LEFT:], result, self._settings)
            draw_caption(image, self._title, (SENSOR_PANEL_WIDTH - 170, PANEL_HEIGHT + 21))
            self._video.write(image)
            self._frame_count += 1
        self._unwritten_result = None

    def finish_video(self) -> None:
        """Close the file and verify its frame count, because OpenCV reports no write errors."""
        self._write_frame()
        self.close()
        if cv2.VideoCapture(str(self._path)).get(cv2.CAP_PROP_FRAME_COUNT) < self._frame_count:
            raise OutputError(
                f"{self._path.name} could not be written whole: it has fewer than the expected "
                f"{self._frame_count} frames. Is the disk full?"
            )

    def close(self) -> None:
        self._video.release()


def _draw_sensors_and_costmap(
    canvas: Pixels,
    latest_results: Mapping[Stream, FrameResult | None],
    map_result: FrameResult,
    settings: Settings,
) -> None:
    """Draw a tile per sensor, the costmap, errors and legends on the BGR `canvas`."""
    column_count = math.ceil(math.sqrt(len(latest_results)))
    width = SENSOR_PANEL_WIDTH // column_count
    height = PANEL_HEIGHT // math.ceil(len(latest_results) / column_count)
    error_lines = []
    for index, (stream, result) in enumerate(latest_results.items()):
        top, left = index // column_count * height, index % column_count * width
        tile = canvas[top : top + height, left : left + width]
        is_lost = stream in map_result.lost_streams
        if result and result.labeled_frame and (result.error or not is_lost):
            _draw_labels(tile, result.labeled_frame, settings)
        if settings.has_named_sensors:
            draw_caption(canvas, stream.sensor_name + ": lost" * is_lost, (left + 6, top + 16))
        if result and result.error:
            error_lines += textwrap.wrap(f"{stream.message_prefix}{result.error}", 52)
    if costmap := map_result.costmap:
        panel = draw_costmap(costmap, _create_top_view(costmap, settings))
        canvas[:PANEL_HEIGHT, SENSOR_PANEL_WIDTH:ELEVATION_PANEL_LEFT] = panel
    for line_index, text in enumerate(error_lines):
        draw_caption(canvas, text, (SENSOR_PANEL_WIDTH + 10, 24 + 20 * line_index))

    costs = {
        "doubtful": settings.cost_uncertain,
        "shadow": settings.cost_shadow,
        "lethal": LETHAL,
        "unknown": UNKNOWN,
    }
    cost_colors = {name: COST_COLORS[cost] for name, cost in costs.items()}
    _draw_legend(canvas, 10, 115, dict(zip(l5.NAMES, LABEL_COLORS, strict=False)))
    _draw_legend(canvas, SENSOR_PANEL_WIDTH + 10, 115, cost_colors)


def _draw_elevation_panel(panel: Pixels, result: FrameResult, settings: Settings) -> None:
    """Draw the elevation in the same view as the costmap, with the height scale below it."""
    if result.costmap and result.terrain:
        view = _create_top_view(result.costmap, settings)
        panel[:PANEL_HEIGHT] = draw_elevation(result.terrain, view)
        panel[:PANEL_HEIGHT, :2] = 0  # separates it from the costmap
    draw_caption(panel, "height (m)", (10, PANEL_HEIGHT + 21))
    left = PANEL_HEIGHT - HEIGHT_SCALE_WIDTH - 16
    color_bar = cv2.resize(HEIGHT_COLORS.reshape(1, -1, 3), (HEIGHT_SCALE_WIDTH, 10))
    panel[PANEL_HEIGHT + 3 : PANEL_HEIGHT + 13, left : left + HEIGHT_SCALE_WIDTH] = color_bar
    for index, height in enumerate(HEIGHT_TICKS):
        x, text = left + index * HEIGHT_SCALE_WIDTH // (len(HEIGHT_TICKS) - 1), f"{height:g}"
        draw_caption(panel, text, (x - 4 * len(text), PANEL_HEIGHT + 27))


def _create_top_view(costmap: Costmap, settings: Settings) -> TopView:
    rear_fraction = 1.0 if settings.has_named_sensors else FRONT_VIEW_REAR_FRACTION
    return TopView(costmap.ground_pose, PANEL_HEIGHT, settings.max_range, rear_fraction)


def _draw_labels(tile: Pixels, labeled_frame: LabeledFrame, settings: Settings) -> None:
    """Draw a scan from above, or an image's overlay at its own aspect ratio, into `tile`."""
    tile_height, tile_width = tile.shape[:2]
    if isinstance(labeled_frame, LabeledScan):
        scan, labels, size = labeled_frame.scan, labeled_frame.labels, (tile_width, tile_height)
        tile[:] = draw_scan(scan, labels, size, settings.headroom, settings.max_range)
        return
    (width, height), image = labeled_frame.frame.size, labeled_frame.frame.image
    scale = min(tile_width / width, tile_height / height)
    size = width, height = max(1, int(width * scale)), max(1, int(height * scale))
    top, left = (tile_height - height) // 2, (tile_width - width) // 2
    mask = resize_labels(labeled_frame.segmentation.labels, size)
    overlay = draw_overlay(None if image is None else cv2.resize(image, size), mask)
    tile[top : top + height, left : left + width] = overlay


def _draw_legend(canvas: Pixels, left: int, spacing: int, colors: dict[str, Pixels]) -> None:
    for index, (name, color) in enumerate(colors.items()):
        x = left + index * spacing
        canvas[PANEL_HEIGHT + 10 : PANEL_HEIGHT + 22, x : x + 12] = color
        draw_caption(canvas, name, (x + 17, PANEL_HEIGHT + 21))
