"""Builders of outgoing ROS messages from arrays."""

from collections.abc import Mapping, Sequence

import numpy as np

from warnav_perception.arrays import Array, Pixels, Pose
from warnav_perception.geometry.camera_model import Camera
from warnav_perception.geometry.transforms import extract_quaternion
from warnav_perception.messages import NANOSECONDS, Header, MessageSpec
from warnav_perception.sensors.clouds import FIELD_TYPES

# The datatype constant of sensor_msgs/PointField for each NumPy type code.
DATATYPES = {dtype: code for code, dtype in FIELD_TYPES.items()}


def build_time_message(stamp_ns: int) -> MessageSpec:
    seconds, nanoseconds = divmod(stamp_ns, NANOSECONDS)
    return MessageSpec("builtin_interfaces/Time", sec=seconds, nanosec=nanoseconds)


def build_header_message(header: Header) -> MessageSpec:
    stamp = build_time_message(header.stamp)
    return MessageSpec("std_msgs/Header", stamp=stamp, frame_id=header.frame_id)


def build_image_message(header: Header, pixels: Pixels) -> MessageSpec:
    """Return an Image, encoded as bgr8, mono8 or 16UC1 by the shape and dtype of `pixels`."""
    return MessageSpec(
        "sensor_msgs/Image",
        header=build_header_message(header),
        height=pixels.shape[0],
        width=pixels.shape[1],
        encoding="bgr8" if pixels.ndim == 3 else "mono8" if pixels.itemsize == 1 else "16UC1",
        is_bigendian=0,
        step=pixels[0].nbytes,
        data=pixels.ravel().view(np.uint8),
    )


def build_grid_message(
    header: Header, cells: Array, origin: tuple[float, float], resolution: float
) -> MessageSpec:
    """Return an OccupancyGrid of int8 `cells` (rows are y). `origin` and `resolution` are in m."""
    info = MessageSpec(
        "nav_msgs/MapMetaData",
        map_load_time=build_time_message(header.stamp),
        resolution=resolution,
        width=cells.shape[1],
        height=cells.shape[0],
        origin=_build_planar_pose_message(*origin),
    )
    return MessageSpec(
        "nav_msgs/OccupancyGrid", header=build_header_message(header), info=info, data=cells.ravel()
    )


def build_grid_map_message(
    header: Header,
    layers: Mapping[str, Array],
    basic_layers: Sequence[str],
    origin: tuple[float, float],
    resolution: float,
) -> MessageSpec:
    """Return a GridMap of float32 `layers` of one shape, with `origin` and rows as in a grid.

    grid_map takes a cell as valid if it is finite in each of `basic_layers`.
    """
    y_count, x_count = next(iter(layers.values())).shape
    length_x, length_y = x_count * resolution, y_count * resolution
    info = MessageSpec(
        "grid_map_msgs/GridMapInfo",
        resolution=resolution,
        length_x=length_x,
        length_y=length_y,
        pose=_build_planar_pose_message(origin[0] + length_x / 2, origin[1] + length_y / 2),
    )
    # grid_map's matrices are column-major. Their rows descend in x and their columns in y, so the
    # memory order is exactly the reverse of a row-major [y, x] array's.
    dimensions = [
        MessageSpec("std_msgs/MultiArrayDimension", label=label, size=size, stride=stride)
        for label, size, stride in (
            ("column_index", y_count, y_count * x_count),
            ("row_index", x_count, x_count),
        )
    ]
    layout = MessageSpec("std_msgs/MultiArrayLayout", dim=dimensions, data_offset=0)
    return MessageSpec(
        "grid_map_msgs/GridMap",
        header=build_header_message(header),
        info=info,
        layers=list(layers),
        basic_layers=list(basic_layers),
        data=[
            MessageSpec("std_msgs/Float32MultiArray", layout=layout, data=np.flip(values).ravel())
            for values in layers.values()
        ],
        outer_start_index=0,
        inner_start_index=0,
    )


def _build_planar_pose_message(x: float, y: float) -> MessageSpec:
    return MessageSpec(
        "geometry_msgs/Pose",
        position=MessageSpec("geometry_msgs/Point", x=x, y=y, z=0.0),
        orientation=MessageSpec("geometry_msgs/Quaternion", x=0.0, y=0.0, z=0.0, w=1.0),
    )


def build_cloud_message(
    header: Header, points: Array, height: int = 1, **extra_fields: Array
) -> MessageSpec:
    """Return a PointCloud2 of `points` (N x 3) in `height` rows, with N values per extra field.

    The x, y and z fields are declared even for an empty cloud: one without fields aborts Nav2.
    """
    columns = dict(zip("xyz", points.T.astype(np.float32), strict=True)) | extra_fields
    layout = np.dtype(
        [(name, values.dtype.newbyteorder("<")) for name, values in columns.items()], align=True
    )
    records = np.zeros(len(points), layout)
    fields = []
    for name, values in columns.items():
        records[name] = values
        assert layout.fields
        dtype, offset = layout.fields[name][:2]
        options = {"offset": offset, "datatype": DATATYPES[dtype.str[1:]], "count": 1}
        fields.append(MessageSpec("sensor_msgs/PointField", name=name, **options))
    return MessageSpec(
        "sensor_msgs/PointCloud2",
        header=build_header_message(header),
        height=height,
        width=len(points) // height,
        fields=fields,
        is_bigendian=False,
        point_step=layout.itemsize,
        row_step=records.nbytes // height,
        data=records.view(np.uint8),
        is_dense=bool(np.isfinite(points).all()),
    )


def build_transforms_message(header: Header, child_poses: dict[str, Pose]) -> MessageSpec:
    """Return a TFMessage with the pose of each child frame in the frame of `header`."""

    def build_stamped_transform(child_frame: str, pose: Pose) -> MessageSpec:
        translation = dict(zip("xyz", pose[:3, 3].tolist(), strict=True))
        rotation = dict(zip("xyzw", extract_quaternion(pose).tolist(), strict=True))
        transform = MessageSpec(
            "geometry_msgs/Transform",
            translation=MessageSpec("geometry_msgs/Vector3", **translation),
            rotation=MessageSpec("geometry_msgs/Quaternion", **rotation),
        )
        return MessageSpec(
            "geometry_msgs/TransformStamped",
            header=build_header_message(header),
            child_frame_id=child_frame,
            transform=transform,
        )

    transforms = [build_stamped_transform(frame, pose) for frame, pose in child_poses.items()]
    return MessageSpec("tf2_msgs/TFMessage", transforms=transforms)


def build_camera_info_message(header: Header, camera: Camera) -> MessageSpec:
    """Return a CameraInfo for `camera`, which must have no distortion."""
    full_image_roi = dict.fromkeys(("x_offset", "y_offset", "height", "width"), 0)
    return MessageSpec(
        "sensor_msgs/CameraInfo",
        header=build_header_message(header),
        height=camera.size[1],
        width=camera.size[0],
        distortion_model="plumb_bob",
        d=np.zeros(5),
        k=camera.matrix.ravel(),
        r=np.eye(3).ravel(),
        p=(camera.matrix @ np.eye(3, 4)).ravel(),
        binning_x=0,
        binning_y=0,
        roi=MessageSpec("sensor_msgs/RegionOfInterest", **full_image_roi, do_rectify=False),
    )
