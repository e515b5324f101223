"""Deserializes records with the standard message definitions.

The definitions stored in a bag are never parsed, so malformed ones have no effect.
"""

import struct
from functools import cache

from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from warnav_perception.bags.storage import Record
from warnav_perception.errors import InvalidDataError
from warnav_perception.messages import NANOSECONDS, Message

IMAGE_TYPE = "sensor_msgs/msg/Image"
COMPRESSED_IMAGE_TYPE = "sensor_msgs/msg/CompressedImage"
POINT_CLOUD_TYPE = "sensor_msgs/msg/PointCloud2"
CAMERA_INFO_TYPE = "sensor_msgs/msg/CameraInfo"
ODOMETRY_TYPE = "nav_msgs/msg/Odometry"
TRANSFORM_TYPES = {"tf2_msgs/msg/TFMessage", "tf/msg/tfMessage"}
# As in grid_map_msgs for Humble, Jazzy and Kilted. ROS 1 has the header in `info` instead.
GRID_MAP_FIELDS = {
    "grid_map_msgs/msg/GridMapInfo": (
        "float64 resolution",
        "float64 length_x",
        "float64 length_y",
        "geometry_msgs/Pose pose",
    ),
    "grid_map_msgs/msg/GridMap": (
        "std_msgs/Header header",
        "grid_map_msgs/GridMapInfo info",
        "string[] layers",
        "string[] basic_layers",
        "std_msgs/Float32MultiArray[] data",
        "uint16 outer_start_index",
        "uint16 inner_start_index",
    ),
}


@cache
def load_typestore(is_ros1: bool = False) -> Typestore:
    """Return the Noetic or Jazzy message definitions, with tf's, tf2's and ROS 2's grid_map's."""
    store = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_JAZZY)
    definition = "geometry_msgs/TransformStamped[] transforms"
    for message_type in TRANSFORM_TYPES - store.fielddefs.keys():
        store.register(get_types_from_msg(definition, message_type))
    for message_type, fields in () if is_ros1 else GRID_MAP_FIELDS.items():
        store.register(get_types_from_msg("\n".join(fields), message_type))
    return store


def deserialize_record(record: Record) -> Message:
    """Return the record's message. Raise InvalidDataError if its bytes do not match its type."""
    topic, store = record.topic, load_typestore(record.topic.is_ros1)
    deserialize = store.deserialize_ros1 if topic.is_ros1 else store.deserialize_cdr
    try:
        return deserialize(record.data, topic.message_type)
    except Exception as error:  # the generated deserializers raise many types on invalid bytes
        raise InvalidDataError(
            f"A message on {topic.name} is not a valid {topic.message_type}."
        ) from error


def read_stamp(record: Record) -> int:
    """Return the header stamp (ns) of a message that starts with a header, without deserializing.

    Like the pipeline, this substitutes the receive time for a stamp that is zero or missing.
    """
    if len(record.data) < 12:
        return record.received_ns
    # The first four bytes are the CDR encapsulation header, or the ROS 1 sequence number.
    little_endian = record.topic.is_ros1 or record.data[1] & 1
    seconds, nanoseconds = struct.unpack_from("<iI" if little_endian else ">iI", record.data, 4)
    return int(seconds * NANOSECONDS + nanoseconds) or record.received_ns
