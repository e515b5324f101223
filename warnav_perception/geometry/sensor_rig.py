"""Computes intrinsics, extrinsics and the robot's pose from camera_info, transforms and odometry.

The ground frame is the base frame lowered by `ground_offset`, so its z = 0 plane is the ground.
Throughout, a `stamp_ns` of None selects the latest transforms. A `get_` method raises a
WarnavError if an input is unavailable, and a `find_` method returns None.
"""

import math
from contextlib import suppress
from functools import partial

from warnav_perception.arrays import Array, Pose, Size
from warnav_perception.errors import (
    MissingCalibrationError,
    MissingExtrinsicsError,
    MissingOdometryError,
    MissingTransformError,
    SensorFrameError,
    TransformError,
)
from warnav_perception.geometry.camera_model import Camera, read_camera
from warnav_perception.geometry.sensor_pose import (
    SENSOR_FRAME_ADVICE,
    CameraPose,
    SensorPose,
    check_camera_extrinsics,
    validate_tilt,
)
from warnav_perception.geometry.transform_buffer import TransformBuffer
from warnav_perception.geometry.transforms import make_optical_pose, make_pose
from warnav_perception.geometry.twist import estimate_twist
from warnav_perception.messages import NANOSECONDS, Message, read_header
from warnav_perception.settings import BASE_FOOTPRINT, BASE_LINK, CameraConfig, FrameConfig

UNNAMED_ODOMETRY_FRAME = "odom"  # for an empty header frame, if the fixed frame is the base frame
MAX_TWIST_OFFSET_NS = NANOSECONDS  # between a requested interval and its substitute


class SensorRig:
    """Holds the calibration of every camera and the transforms, and computes sensor poses."""

    def __init__(self, config: FrameConfig) -> None:
        self.config = config
        self.transforms = TransformBuffer()
        self.camera_infos: dict[str, Message | None] = {}
        """The latest CameraInfo message of each camera, by sensor name."""

    @property
    def base_frame(self) -> str:
        """The `base_frame` setting; if empty, base_footprint if that exists, else base_link."""
        config = self.config
        if config.base_frame:
            return config.base_frame
        has_footprint = (
            self.transforms.has_frame(BASE_FOOTPRINT) or config.fixed_frame == BASE_FOOTPRINT
        )
        return BASE_FOOTPRINT if has_footprint else BASE_LINK

    @property
    def is_fixed_frame_connected(self) -> bool:
        """Whether the fixed frame and the base frame are in one transform tree."""
        find_root = self.transforms.find_root
        return find_root(self.config.fixed_frame) == find_root(self.base_frame)

    def add_odometry(self, message: Message, received_ns: int) -> None:
        """Add the pose of a nav_msgs/Odometry. `received_ns` replaces a stamp of zero.

        An empty header frame means the fixed frame, and an empty child frame the base frame.
        """
        header, config = read_header(message), self.config
        default_parent = config.fixed_frame if config.has_odometry else UNNAMED_ODOMETRY_FRAME
        parent = header.frame_id.lstrip("/") or default_parent
        child = message.child_frame_id.lstrip("/") or self.base_frame
        self.transforms.add_odometry(parent, child, header.stamp or received_ns, message.pose.pose)

    def get_camera_pose(
        self, camera: CameraConfig, frame_id: str, image_size: Size, stamp_ns: int | None
    ) -> CameraPose:
        """Return the validated pose of the optical frame `frame_id` at `stamp_ns`."""
        intrinsics = self.get_intrinsics(camera, image_size)
        extrinsics = self.get_camera_extrinsics(camera, frame_id, stamp_ns)
        ground_pose = validate_tilt(self.get_ground_pose(stamp_ns))
        check_camera_extrinsics(extrinsics, frame_id)
        return CameraPose(extrinsics, ground_pose, intrinsics)

    def get_lidar_pose(self, frame_id: str, stamp_ns: int | None) -> SensorPose:
        """Return the validated pose of the LiDAR frame `frame_id` at `stamp_ns`."""
        if self.config.has_odometry and frame_id.lstrip("/") == self.config.fixed_frame:
            raise SensorFrameError(
                f"The cloud is in the fixed frame '{frame_id}'. {SENSOR_FRAME_ADVICE}"
            )
        extrinsics = self.get_extrinsics(frame_id, stamp_ns)
        return SensorPose(extrinsics, validate_tilt(self.get_ground_pose(stamp_ns)))

    def get_intrinsics(self, camera: CameraConfig, image_size: Size) -> Camera:
        """Return the intrinsics at `image_size`, from `camera_fov` if set, else camera_info."""
        if camera.camera_fov:
            return Camera.from_field_of_view(image_size, camera.camera_fov)
        if (camera_info := self.camera_infos.get(camera.name)) is None:
            raise MissingCalibrationError(
                f"There is no calibration on {camera.calibration_topic}. "
                "Publish camera_info there, or set camera_info_topic or camera_fov."
            )
        return read_camera(camera_info, image_size, camera.images_are_rectified)

    def get_camera_extrinsics(
        self, camera: CameraConfig, frame_id: str, stamp_ns: int | None
    ) -> Pose:
        """Return the pose of the camera's optical frame in the ground frame.

        The `camera_height` setting overrides the transform. An empty `frame_id` selects the frame
        of camera_info.
        """
        height, forward, left, pitch, yaw = camera.manual_extrinsics
        if height:
            return make_optical_pose(forward, height, math.radians(pitch), left, math.radians(yaw))
        if not frame_id and (camera_info := self.camera_infos.get(camera.name)):
            frame_id = camera_info.header.frame_id
        advice = "Publish the camera's extrinsics, or set camera_height and camera_pitch."
        return self.get_extrinsics(frame_id, stamp_ns, advice)

    def get_extrinsics(
        self, frame_id: str, stamp_ns: int | None, advice: str = "Publish the LiDAR's extrinsics."
    ) -> Pose:
        """Return the pose of `frame_id` in the ground frame. `advice` is appended to an error."""
        base_frame = self.base_frame
        try:
            pose = self.transforms.lookup_transform(base_frame, frame_id.lstrip("/"), stamp_ns)
        except MissingTransformError as error:
            raise MissingExtrinsicsError(f"{error} {advice}") from error
        return make_pose((0, 0, self._get_ground_offset(base_frame))) @ pose

    def get_ground_pose(self, stamp_ns: int | None) -> Pose:
        """Return the pose of the ground frame in the fixed frame at `stamp_ns`."""
        try:
            return self._lookup_ground_pose(self.config.fixed_frame, stamp_ns)
        except MissingTransformError as error:
            raise MissingOdometryError(f"{error} {self._get_odometry_advice()}") from error

    def find_robot_pose(self, stamp_ns: int) -> Pose | None:
        """Return the best available estimate of the ground frame's pose at `stamp_ns`, or None.

        The latest pose substitutes for one that is unavailable. If the fixed frame is attached to
        the robot, the pose is in the root of the transform tree, so that it still shows motion.
        """
        frame = self._get_motion_frame()
        for lookup_stamp_ns in (stamp_ns, None):
            with suppress(TransformError):
                return self._lookup_ground_pose(frame, lookup_stamp_ns)
        return None

    def find_twist(self, start_ns: int, end_ns: int) -> Array | None:
        """Return the ground frame's mean twist from `start_ns` to `end_ns`, or None.

        The latest interval of the same length substitutes for one that is unavailable. The result
        is None if odometry is missing or stale, or jumped in the interval.
        """
        frame = self._get_motion_frame()
        lookup_pose = partial(self._lookup_ground_pose, frame)
        with suppress(TransformError):
            if (latest_ns := self.transforms.find_latest_stamp(frame, self.base_frame)) is None:
                return None
            with suppress(TransformError):
                return estimate_twist(lookup_pose, start_ns, end_ns)
            if abs(offset_ns := latest_ns - end_ns) <= MAX_TWIST_OFFSET_NS:
                return estimate_twist(lookup_pose, start_ns + offset_ns, latest_ns)
        return None

    def _get_motion_frame(self) -> str:
        """Return the fixed frame or, if that is attached to the robot, the root of the tree."""
        if self.config.has_odometry:
            return self.config.fixed_frame
        return self.transforms.find_root(self.base_frame)

    def _get_odometry_advice(self) -> str:
        """Return how to connect the fixed frame to the base frame."""
        topic, find_root = self.config.odometry_topic, self.transforms.find_root
        if not topic:
            return (
                "Publish odometry as a transform, set odometry_topic, or set fixed_frame to the "
                "base frame for a grid with no memory."
            )
        if (frames := self.transforms.odometry_frames) is None:
            return f"No valid pose has arrived on odometry_topic ({topic})."
        parent, child = frames
        if find_root(child) == find_root(self.base_frame):
            return f"The odometry on {topic} is in the frame '{parent}'. Set fixed_frame to that."
        return (
            f"The odometry on {topic} is the pose of '{child}'. Publish a transform between that "
            f"frame and {self.base_frame}, or set base_frame."
        )

    def _lookup_ground_pose(self, frame: str, stamp_ns: int | None) -> Pose:
        base_frame = self.base_frame
        base_pose = self.transforms.lookup_transform(frame, base_frame, stamp_ns)
        return base_pose @ make_pose((0, 0, -self._get_ground_offset(base_frame)))

    def _get_ground_offset(self, base_frame: str) -> float:
        return 0.0 if base_frame == BASE_FOOTPRINT else self.config.ground_offset
