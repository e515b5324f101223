"""The pipeline's inputs: the arrays of one sensor at one time, with its calibration and a pose.

Poses are 4 x 4 matrices, in metres. Calibration and poses may be None for a frame that is only
labelled. `sensor_name` may be empty if there is only one sensor of the frame's type.
"""

from dataclasses import dataclass, field

import numpy as np

from warnav_perception.arrays import Array, Pixels, Pose, Size
from warnav_perception.errors import (
    CalibrationError,
    CalibrationSizeError,
    InvalidDataError,
    MissingCalibrationError,
    MissingExtrinsicsError,
    MissingOdometryError,
    WarnavError,
)
from warnav_perception.geometry.camera_model import Camera, has_same_aspect_ratio
from warnav_perception.geometry.sensor_pose import (
    CameraPose,
    SensorPose,
    check_camera_extrinsics,
    validate_tilt,
)
from warnav_perception.geometry.transforms import is_rigid_transform
from warnav_perception.sensors.clouds import Cloud, check_point_count
from warnav_perception.sensors.image_files import check_image_size

MAX_POINT_TIME = 1.0  # s before or after the stamp


@dataclass(frozen=True, kw_only=True)
class SensorFrame:
    """The fields that camera and LiDAR frames share."""

    stamp_ns: int
    sensor_name: str = ""
    extrinsics: Pose | None = None
    """The sensor's frame in the ground frame, whose origin is on the ground under the robot, with
    x forward and z up. A camera's frame is the optical one, with z forward and y down."""
    robot_pose: Pose | None = None
    """The ground frame in the fixed frame."""

    def __post_init__(self) -> None:
        if not isinstance(self.stamp_ns, int | np.integer):
            raise InvalidDataError(f"stamp_ns must be an integer, and is {self.stamp_ns!r}.")
        for name, pose in (("extrinsics", self.extrinsics), ("robot_pose", self.robot_pose)):
            if pose is not None and not is_rigid_transform(pose):
                raise InvalidDataError(
                    f"{name} must be a finite 4 x 4 array of a rotation and a translation, and "
                    f"is {np.asarray(pose).tolist()}."
                )

    def get_pose(self, has_odometry: bool) -> SensorPose:
        """Return the validated pose for mapping. Without odometry, the robot is at the origin."""
        if self.extrinsics is None:
            raise MissingExtrinsicsError("The frame has no extrinsics, so it cannot be mapped.")
        if not has_odometry:
            return SensorPose(self.extrinsics, np.eye(4))
        if self.robot_pose is None:
            raise MissingOdometryError(
                "The frame has no robot_pose. Give one, or set fixed_frame to the base frame for "
                "a grid with no memory."
            )
        return SensorPose(self.extrinsics, validate_tilt(self.robot_pose))


@dataclass(frozen=True, kw_only=True)
class CameraFrame(SensorFrame):
    """One `image`, or one `mask` from another segmenter, with optional NIR and depth."""

    image: Pixels | None = None
    """uint8, height x width x 3, in BGR order."""
    mask: Array | None = None
    """Integer L5 class ids, height x width."""
    nir: Pixels | None = None
    """uint8, height x width."""
    depth: Array | None = None
    """Depth along the optical axis, registered to the image: float metres or uint16 millimetres."""
    intrinsics: Camera | None = None
    missing_inputs: dict[str, WarnavError] = field(default_factory=dict)
    """By role, why the NIR or depth that the camera should have is None."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.image is None) == (self.mask is None):
            raise InvalidDataError("A camera frame needs either an image or a mask, and not both.")
        if not isinstance(self.intrinsics, Camera | None):
            raise CalibrationError(
                f"intrinsics must be a Camera, and is {_describe_array(self.intrinsics)}."
            )
        _check_pixels("image", self.image, (3,), np.uint8)
        _check_pixels("mask", self.mask, (), np.integer)
        _check_pixels("nir", self.nir, (), np.uint8)
        _check_pixels("depth", self.depth, (), np.floating, np.uint16)

    @property
    def size(self) -> Size:
        """The width and height of the image or the mask."""
        pixels = self.mask if self.image is None else self.image
        assert pixels is not None
        return pixels.shape[1], pixels.shape[0]

    def get_pose(self, has_odometry: bool) -> CameraPose:
        if self.intrinsics is None:
            raise MissingCalibrationError("The frame has no intrinsics, so it cannot be mapped.")
        self.intrinsics.check_values()
        if not has_same_aspect_ratio(self.intrinsics.size, self.size):
            raise CalibrationSizeError(
                "The intrinsics are for {}x{} images, but this one is {}x{}, which has another "
                "aspect ratio.".format(*self.intrinsics.size, *self.size)
            )
        pose = super().get_pose(has_odometry)
        check_camera_extrinsics(pose.extrinsics)
        return CameraPose(pose.extrinsics, pose.ground_pose, self.intrinsics)


@dataclass(frozen=True, kw_only=True)
class LidarFrame(SensorFrame):
    """One sweep, in the LiDAR's own frame."""

    cloud: Cloud
    twist: Array | None = None
    """Shape (6,): the ground frame's linear (m/s) and then angular (rad/s) velocity, expressed in
    the ground frame and averaged over the sweep."""

    def __post_init__(self) -> None:
        super().__post_init__()
        points, intensity = self.cloud.points, self.cloud.intensity
        if not isinstance(points, np.ndarray) or points.shape[1:] != (3,):
            raise InvalidDataError(
                f"points must be an N x 3 array, and is {_describe_array(points)}."
            )
        check_point_count(len(points))
        if intensity is not None and getattr(intensity, "shape", None) != (len(points),):
            raise InvalidDataError(
                f"intensity must be an array with one value for each of the {len(points)} points, "
                f"and is {_describe_array(intensity)}."
            )
        _check_times(self.cloud.times, len(points))
        _check_twist(self.twist)


def _check_times(times: Array | None, point_count: int) -> None:
    if times is None:
        return
    if not (
        isinstance(times, np.ndarray) and (times.shape, times.dtype.kind) == ((point_count,), "f")
    ):
        raise InvalidDataError(
            f"times must be a float array with one value for each of the {point_count} points, "
            f"and is {_describe_array(times)}."
        )
    if point_count and not -MAX_POINT_TIME <= times.min() <= times.max() <= MAX_POINT_TIME:
        raise InvalidDataError(
            f"times must be finite seconds relative to stamp_ns, within {MAX_POINT_TIME:g} s of "
            f"it, and range from {times.min():g} to {times.max():g}."
        )


def _check_twist(twist: Array | None) -> None:
    if twist is None:
        return
    if not (isinstance(twist, np.ndarray) and twist.shape == (6,) and twist.dtype.kind in "fiu"):
        raise InvalidDataError(
            f"twist must be a numeric array with shape (6,), and is {_describe_array(twist)}."
        )
    if not np.isfinite(twist).all():
        raise InvalidDataError(f"twist must be finite, and is {twist.tolist()}.")


def _check_pixels(
    name: str, pixels: Array | None, channel_shape: tuple[int, ...], *dtypes: type
) -> None:
    """Raise InvalidDataError unless `pixels` is None, or an image of one of `dtypes`."""
    if pixels is None:
        return
    if not (
        isinstance(pixels, np.ndarray)
        and pixels.ndim >= 2
        and pixels.shape[2:] == channel_shape
        and issubclass(pixels.dtype.type, dtypes)
    ):
        shape = " x ".join(["height", "width", *map(str, channel_shape)])
        type_names = " or ".join(dtype.__name__ for dtype in dtypes)
        raise InvalidDataError(
            f"{name} must be a {shape} array of type {type_names}, and is "
            f"{_describe_array(pixels)}."
        )
    check_image_size(pixels.shape[1], pixels.shape[0])


def _describe_array(value: object) -> str:
    if isinstance(value, np.ndarray):
        return f"{value.dtype} with shape {value.shape}"
    return f"a {type(value).__name__}"
