"""Decoding of PointCloud2 messages to arrays."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from warnav_perception.arrays import Array
from warnav_perception.errors import (
    InputSizeError,
    InvalidDataError,
    TruncatedDataError,
    UnsupportedEncodingError,
)
from warnav_perception.messages import Message, read_header
from warnav_perception.sensors.point_times import TIME_FIELD_NAMES, convert_point_times

MAX_POINT_COUNT = 10_000_000
INTENSITY_FIELD_NAMES = ("intensity", "reflectivity", "i")  # in order of preference
# The NumPy type code for each datatype constant of sensor_msgs/PointField.
FIELD_TYPES = dict(enumerate(("i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8", "i8", "u8"), 1))


@dataclass(frozen=True)
class Cloud:
    """A point cloud, with an optional intensity and time for each point."""

    points: Array
    """N x 3, in the sensor's frame (m). A missing return is NaN or all zero."""
    intensity: Array | None = None
    row_count: int = 1
    """The height of an organized cloud."""
    times: Array | None = None
    """float32: when each point was measured, in seconds after the stamp. It may be negative."""


def check_point_count(point_count: int) -> None:
    """Raise WarnavError if `point_count` exceeds MAX_POINT_COUNT."""
    if point_count > MAX_POINT_COUNT:
        raise InputSizeError(
            f"The cloud has {point_count:,} points; the maximum is {MAX_POINT_COUNT:,}."
        )


def is_cloud_message(message: Message) -> bool:
    return hasattr(message, "fields")


def decode_cloud(message: Message) -> Cloud:
    """Return the points, intensities and times of a PointCloud2 message."""
    cloud = build_cloud([field.name for field in message.fields], partial(read_field, message))
    return replace(cloud, row_count=message.height, times=_read_times(message, cloud.points))


def _read_times(message: Message, points: Array) -> Array | None:
    """Return the times in the first time field that is usable, or None."""
    field_names = {field.name for field in message.fields}
    for name in filter(field_names.__contains__, TIME_FIELD_NAMES):
        with suppress(InvalidDataError):
            values, stamp_ns = read_field(message, name), read_header(message).stamp
            if (times := convert_point_times(values, points, stamp_ns)) is not None:
                return times
    return None


def build_cloud(field_names: Collection[str], get_field: Callable[[str], Array]) -> Cloud:
    """Build a Cloud from named fields. `get_field(name)` returns one value for each point."""
    if not {*"xyz"} <= {*field_names}:
        raise UnsupportedEncodingError(
            f"The cloud lacks x, y or z. Its fields are: {', '.join(field_names)}."
        )
    intensity = next(
        (get_field(name) for name in INTENSITY_FIELD_NAMES if name in field_names), None
    )
    with np.errstate(over="ignore", invalid="ignore"):
        # The transpose of a 3 x N array, so that each coordinate is contiguous in memory.
        return Cloud(np.array([get_field(axis) for axis in "xyz"], np.float32).T, intensity)


def read_field(message: Message, name: str) -> Array:
    """Return the field `name` of a PointCloud2: one value for each point, in the cloud's order."""
    check_point_count(point_count := message.width * message.height)
    field = next((field for field in message.fields if field.name == name), None)
    if field is None or field.datatype not in FIELD_TYPES:
        names = ", ".join(field.name for field in message.fields) or "none"
        raise UnsupportedEncodingError(
            f"The cloud has no numeric field '{name}'. Its fields are: {names}."
        )
    dtype = np.dtype(("<", ">")[bool(message.is_bigendian)] + FIELD_TYPES[field.datatype])
    if not point_count:
        return np.empty(0, dtype.newbyteorder("="))
    row_bytes = message.width * message.point_step
    row_step = max(message.row_step, row_bytes)  # some drivers leave row_step at 0
    data = np.frombuffer(message.data, np.uint8)
    fits_in_point = field.offset + dtype.itemsize <= message.point_step
    if not fits_in_point or len(data) < row_step * (message.height - 1) + row_bytes:
        raise TruncatedDataError(
            f"The cloud's data is too short: {len(data)} bytes for {point_count} points of "
            f"{message.point_step} bytes, with '{name}' at offset {field.offset}."
        )
    shape, strides = (message.height, message.width), (row_step, message.point_step)
    values = np.ndarray(shape, dtype, data, field.offset, strides)
    return values.astype(dtype.newbyteorder("=")).ravel()


def read_points(message: Message) -> Array:
    """Return the points of a PointCloud2 as N x 3 float32, with NaN for each missing return."""
    points = decode_cloud(message).points
    points[~(np.isfinite(points).all(1) & points.any(1))] = np.nan
    return points
