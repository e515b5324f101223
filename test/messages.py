"""Builds `rosbags` messages and bags for tests, and reads them back.

The `make_*` functions return a MessageSpec. Every `seconds` parameter counts from START_SECONDS.
"""

import dataclasses

import numpy as np
from scipy.spatial.transform import Rotation

from warnav_perception.bags.reader import Bag
from warnav_perception.bags.serialization import deserialize_record
from warnav_perception.bags.writer import construct_message, open_bag_writer
from warnav_perception.messages import Header, MessageSpec
from warnav_perception.sensors.message_builders import build_header_message, build_image_message

START_SECONDS = 1_700_000_000


def make_stamp(seconds):
    """Return the stamp in nanoseconds."""
    return START_SECONDS * 10**9 + round(seconds * 1e9)


def build_message(spec):
    return spec.build(construct_message)


def make_image(pixels, seconds=0.0, frame_id="camera", **fields):
    spec = build_image_message(Header(make_stamp(seconds), frame_id), pixels)
    spec.fields.update(fields)
    return spec


def make_compressed_image(data, image_format, seconds=0.0):
    header = build_header_message(Header(make_stamp(seconds), "camera"))
    data = np.frombuffer(data, np.uint8)
    return MessageSpec("sensor_msgs/CompressedImage", header=header, format=image_format, data=data)


def make_transform(parent, child, translation, rotation=None, seconds=0.0):
    """Return a TFMessage with one transform. `rotation` is a SciPy Rotation."""
    quaternion = (0, 0, 0, 1) if rotation is None else rotation.as_quat()
    transform = MessageSpec(
        "geometry_msgs/Transform",
        translation=MessageSpec("geometry_msgs/Vector3", **_make_fields("xyz", translation)),
        rotation=MessageSpec("geometry_msgs/Quaternion", **_make_fields("xyzw", quaternion)),
    )
    stamped = MessageSpec(
        "geometry_msgs/TransformStamped",
        header=build_header_message(Header(make_stamp(seconds), parent)),
        child_frame_id=child,
        transform=transform,
    )
    return MessageSpec("tf2_msgs/TFMessage", transforms=[stamped])


def make_extrinsics(robot, parent="base_link", parent_height=0.0):
    """Return the transform to the camera from `parent`, `parent_height` m above the ground."""
    translation = (robot.forward, 0, robot.height - parent_height)
    return make_transform(parent, "camera", translation, robot.rotation)


def make_odometry(seconds, x=0.0, y=0.0, heading=0.0):
    rotation = Rotation.from_euler("z", heading)
    return make_transform("odom", "base_link", (x, y, 0), rotation, seconds)


def make_odometry_message(seconds, translation, rotation=None, parent="odom", child="base_link"):
    """Return a nav_msgs/Odometry with no velocity. `rotation` is a SciPy Rotation."""
    quaternion = (0, 0, 0, 1) if rotation is None else rotation.as_quat()
    pose = MessageSpec(
        "geometry_msgs/Pose",
        position=MessageSpec("geometry_msgs/Point", **_make_fields("xyz", translation)),
        orientation=MessageSpec("geometry_msgs/Quaternion", **_make_fields("xyzw", quaternion)),
    )
    zero = MessageSpec("geometry_msgs/Vector3", x=0.0, y=0.0, z=0.0)
    twist = MessageSpec("geometry_msgs/Twist", linear=zero, angular=zero)
    return MessageSpec(
        "nav_msgs/Odometry",
        header=build_header_message(Header(make_stamp(seconds), parent)),
        child_frame_id=child,
        pose=MessageSpec("geometry_msgs/PoseWithCovariance", pose=pose, covariance=np.zeros(36)),
        twist=MessageSpec(
            "geometry_msgs/TwistWithCovariance", twist=twist, covariance=np.zeros(36)
        ),
    )


def make_camera_info(lens, roi=(0, 0, 0, 0), **fields):
    region = dict(zip(("x_offset", "y_offset", "width", "height"), roi, strict=True))
    defaults = {
        "header": build_header_message(Header(make_stamp(0), "camera")),
        "width": lens.size[0],
        "height": lens.size[1],
        "distortion_model": lens.model,
        "d": np.array(lens.d, float),
        "k": lens.k.ravel(),
        "r": np.eye(3).ravel(),
        "p": np.column_stack([lens.k, np.zeros(3)]).ravel(),
        "binning_x": 0,
        "binning_y": 0,
        "roi": MessageSpec("sensor_msgs/RegionOfInterest", **region, do_rectify=False),
    }
    return MessageSpec("sensor_msgs/CameraInfo", **defaults | fields)


def to_message_spec(value):
    """Convert a `rosbags` message, recursively, to a MessageSpec."""
    if isinstance(value, list):
        return [to_message_spec(element) for element in value]
    if not dataclasses.is_dataclass(value):
        return value
    fields = {
        name: to_message_spec(field)
        for name, field in vars(value).items()
        if name[0] != "_" and name.islower()
    }
    return MessageSpec(value.__msgtype__.replace("/msg/", "/"), **fields)


def write_bag(path, entries):
    """Write (topic, seconds, MessageSpec) entries as a bag, and return `path`."""
    with open_bag_writer(path) as writer:
        for topic, seconds, spec in sorted(entries, key=lambda entry: entry[1]):
            writer.write_message(topic, make_stamp(seconds), spec)
    return path


def read_topic(path, topic):
    with Bag(path) as bag:
        return [deserialize_record(record) for record in bag.read_records([topic])]


def get_pixels(image):
    return np.frombuffer(image.data, np.uint8).reshape(image.height, image.width, -1).squeeze()


def get_cells(grid):
    return np.frombuffer(grid.data, np.int8).reshape(grid.info.height, grid.info.width)


def get_costs(grid, points):
    """Return the values of an OccupancyGrid at x, y `points` (m)."""
    origin = grid.info.origin.position
    cells = ((np.asarray(points) - (origin.x, origin.y)) / grid.info.resolution).astype(int)
    return get_cells(grid)[cells[..., 1], cells[..., 0]]


def _make_fields(names, values):
    return dict(zip(names, map(float, values), strict=True))
