"""The messages that the node publishes and that `warnav run` records."""

from collections.abc import Collection, Iterator

import numpy as np

from warnav_perception.mapping.grid import Costmap
from warnav_perception.mapping.terrain import Terrain
from warnav_perception.messages import NANOSECONDS, Header, MessageSpec
from warnav_perception.perception.lidar import LabeledScan
from warnav_perception.pipeline import LabeledFrame
from warnav_perception.scheduler import FrameResult
from warnav_perception.sensors.message_builders import (
    build_cloud_message,
    build_grid_map_message,
    build_grid_message,
    build_image_message,
)
from warnav_perception.settings import CAMERA, LIDAR, Settings, Stream
from warnav_perception.visualization import draw_overlay

NAMESPACE = "/navigability"
# The message type of each output. A topic is relative to NAMESPACE.
MESSAGE_TYPES = {
    "mask": "sensor_msgs/msg/Image",
    "confidence": "sensor_msgs/msg/Image",
    "overlay": "sensor_msgs/msg/Image",
    "points": "sensor_msgs/msg/PointCloud2",
    "costmap": "nav_msgs/msg/OccupancyGrid",
    "obstacles": "sensor_msgs/msg/PointCloud2",
    "heartbeat": "sensor_msgs/msg/PointCloud2",
    "terrain": "grid_map_msgs/msg/GridMap",
}
# The outputs that each sensor has for itself, by its role, and those that all sensors share.
SENSOR_OUTPUTS = {CAMERA: ("mask", "confidence", "overlay"), LIDAR: ("points",)}
MAP_OUTPUTS = ("costmap", "obstacles", "heartbeat", "terrain")
# The height of obstacle points above the ground (m). Nav2's obstacle layers drop points on it.
OBSTACLE_HEIGHT = 0.3


def get_output_topic(stream: Stream, output: str) -> str:
    """Return the topic of a sensor's `output`: "NAME/mask" for a named sensor, else "mask"."""
    return f"{stream.sensor_name}/{output}" if stream.is_named else output


def list_output_topics(settings: Settings) -> dict[str, str]:
    """Return the message type of each topic that the node advertises."""
    if not settings.has_named_sensors:
        return dict(MESSAGE_TYPES)
    return {output: MESSAGE_TYPES[output] for output in MAP_OUTPUTS} | {
        get_output_topic(sensor.stream, output): MESSAGE_TYPES[output]
        for sensor in settings.sensor_configs
        for output in SENSOR_OUTPUTS[sensor.role]
    }


def build_frame_messages(
    result: FrameResult, requested_outputs: Collection[str]
) -> Iterator[tuple[str, MessageSpec]]:
    """Yield (topic, message) for each of the sensor's outputs that is in `requested_outputs`."""
    if labeled_frame := result.labeled_frame:
        for output in SENSOR_OUTPUTS[result.stream.role]:
            if output in requested_outputs:
                message = _build_sensor_message(output, labeled_frame, result.header)
                yield get_output_topic(result.stream, output), message


def _build_sensor_message(output: str, labeled_frame: LabeledFrame, header: Header) -> MessageSpec:
    if isinstance(labeled_frame, LabeledScan):
        cloud, labels = labeled_frame.frame.cloud, labeled_frame.point_labels
        return build_cloud_message(header, cloud.points, cloud.row_count, label=labels)
    if output == "overlay":
        overlay = draw_overlay(labeled_frame.frame.image, labeled_frame.mask)
        return build_image_message(header, overlay)
    pixels = labeled_frame.mask if output == "mask" else labeled_frame.confidence
    return build_image_message(header, pixels)


def build_costmap_messages(
    costmap: Costmap, include_heartbeat: bool
) -> Iterator[tuple[str, MessageSpec]]:
    """Yield (topic, message) for the grid, its lethal cells and, optionally, the heartbeat."""
    header, geometry = costmap.header, costmap.geometry
    yield "costmap", build_grid_message(header, costmap.cells, geometry.origin, geometry.resolution)
    # Heights follow the robot's ground plane, so that on a slope they stay within a height filter.
    points = costmap.get_lethal_points()
    normal, origin = costmap.ground_pose[:3, 2], costmap.ground_pose[:3, 3]
    heights = origin[2] + (OBSTACLE_HEIGHT - (points - origin[:2]) @ normal[:2]) / normal[2]
    yield "obstacles", build_cloud_message(header, np.column_stack([points, heights]))
    if include_heartbeat:
        yield "heartbeat", build_cloud_message(header, np.empty((0, 3)))


def build_terrain_message(terrain: Terrain) -> MessageSpec:
    """Return a GridMap of the layers, in which a cell is valid if it has an elevation."""
    geometry = terrain.geometry
    return build_grid_map_message(
        terrain.header, terrain.layers, ["elevation"], geometry.origin, geometry.resolution
    )


class RateLimiter:
    """Selects the first message in each period of 1 / `rate` seconds."""

    def __init__(self, rate: float) -> None:
        self._period_ns = round(NANOSECONDS / rate)
        self._period_index: int | None = None

    def select_message(self, stamp_ns: int) -> bool:
        """Return whether `stamp_ns` is in another period than the previous call's."""
        previous_index, self._period_index = self._period_index, stamp_ns // self._period_ns
        return self._period_index != previous_index
