"""Converts sensor messages to the pipeline's frames, with the calibration and pose known so far."""

from collections.abc import Mapping
from contextlib import suppress

from warnav_perception.arrays import Pixels
from warnav_perception.errors import MissingFrameError, WarnavError
from warnav_perception.geometry.sensor_rig import SensorRig
from warnav_perception.messages import NANOSECONDS, Message
from warnav_perception.sensors.clouds import decode_cloud
from warnav_perception.sensors.depth import decode_depth
from warnav_perception.sensors.frames import CameraFrame, LidarFrame
from warnav_perception.sensors.health import record_error
from warnav_perception.sensors.images import decode_ids, decode_image
from warnav_perception.sensors.nir import decode_nir
from warnav_perception.settings import DEPTH, NIR, CameraConfig, LidarConfig


def decode_camera_frame(
    camera: CameraConfig,
    message: Message,
    stamp_ns: int,
    rig: SensorRig,
    auxiliary_messages: Mapping[str, Message | None],
    decoded_image: Pixels | None = None,
) -> CameraFrame:
    """Decode an image or a mask, and its NIR and depth.

    `auxiliary_messages` has the message of each of the camera's auxiliary streams by role, or None
    if none matches `stamp_ns`. `decoded_image` avoids decoding `message` again. Unusable NIR or
    depth is only recorded in the frame, and unavailable calibration is left as None.
    """

    def get_auxiliary_message(role: str) -> Message:
        if (auxiliary_message := auxiliary_messages[role]) is None:
            raise MissingFrameError(
                f"The {role} has no image on {camera.topics[role]} within pair_tolerance of the "
                "camera's."
            )
        return auxiliary_message

    if camera.masks_topic:
        pixels = decode_ids(message)
    else:
        pixels = decode_image(message) if decoded_image is None else decoded_image
    missing_inputs: dict[str, WarnavError] = {}
    nir = depth = intrinsics = extrinsics = None
    if camera.sensor == "rgbn":
        with record_error(NIR, missing_inputs):
            is_separate = NIR in auxiliary_messages
            nir = decode_nir(get_auxiliary_message(NIR) if is_separate else message, is_separate)
    if DEPTH in auxiliary_messages:
        with record_error(DEPTH, missing_inputs):
            depth = decode_depth(get_auxiliary_message(DEPTH))
    with suppress(WarnavError):  # the lookup of the pose for mapping reports this error
        intrinsics = rig.get_intrinsics(camera, (pixels.shape[1], pixels.shape[0]))
        extrinsics = rig.get_camera_extrinsics(camera, message.header.frame_id, None)
    return CameraFrame(
        stamp_ns=stamp_ns,
        sensor_name=camera.name,
        image=None if camera.masks_topic else pixels,
        mask=pixels if camera.masks_topic else None,
        nir=nir,
        depth=depth,
        intrinsics=intrinsics,
        extrinsics=extrinsics,
        robot_pose=rig.find_robot_pose(stamp_ns),
        missing_inputs=missing_inputs,
    )


def decode_lidar_frame(
    lidar: LidarConfig, message: Message, stamp_ns: int, rig: SensorRig
) -> LidarFrame:
    """Decode a PointCloud2. Unavailable extrinsics, or an unavailable twist, are left as None."""
    cloud = decode_cloud(message)
    extrinsics = twist = None
    if (times := cloud.times) is not None:
        start_ns, end_ns = (round(float(time) * NANOSECONDS) for time in (times.min(), times.max()))
        twist = rig.find_twist(stamp_ns + start_ns, stamp_ns + end_ns)
    with suppress(WarnavError):  # the lookup of the pose for mapping reports this error
        extrinsics = rig.get_extrinsics(message.header.frame_id, None)
    return LidarFrame(
        stamp_ns=stamp_ns,
        sensor_name=lidar.name,
        cloud=cloud,
        twist=twist,
        extrinsics=extrinsics,
        robot_pose=rig.find_robot_pose(stamp_ns),
    )
