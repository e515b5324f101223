"""Transfer of a camera's labels to 3-D points, from a LiDAR or from a registered depth image."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from warnav_perception.arrays import Pixels, Pose
from warnav_perception.errors import RegistrationError
from warnav_perception.geometry.camera_model import Camera
from warnav_perception.geometry.sensor_pose import CameraPose, SensorPose
from warnav_perception.geometry.transforms import invert_pose
from warnav_perception.geometry.visibility import find_visible_pixels
from warnav_perception.labels import l5
from warnav_perception.perception.camera import LabeledImage
from warnav_perception.perception.lidar import LabeledScan
from warnav_perception.sensors.clouds import Cloud
from warnav_perception.sensors.depth import unproject_depth
from warnav_perception.sensors.ranging.scan import Scan
from warnav_perception.sensors.segmentation import resize_labels
from warnav_perception.sensors.synchronization import TimestampBuffer
from warnav_perception.settings import CameraConfig, VehicleConfig, is_rectified

# The maximum time between an image and a scan that are fused (s). Odometry compensates the robot's
# motion over this interval, but not that of pedestrians.
FUSION_TOLERANCE = 0.15


def _combine_labels(lidar_label: int, camera_label: int) -> int:
    """Return the more conservative label. The camera is more reliable for an obstacle's class."""
    if lidar_label in l5.NAVIGABLE:
        # A ground return in a pedestrian's or vehicle's pixels is ground behind its silhouette.
        return camera_label if camera_label in (l5.BACKGROUND, l5.DRIVABLE) else lidar_label
    is_overridden = camera_label in l5.MOVING and lidar_label != l5.PEDESTRIAN
    return camera_label if is_overridden else lidar_label


# Indexed by the LiDAR's label, then the camera's.
FUSION_TABLE = np.array(
    [[_combine_labels(lidar, camera) for camera in range(256)] for lidar in range(len(l5.NAMES))],
    np.uint8,
)


@dataclass
class _CameraView:
    """An image's labels, with the best calibration and pose that are known for it so far."""

    stamp_ns: int
    labels: Pixels
    intrinsics: Camera | None
    extrinsics: Pose | None
    robot_pose: Pose | None


class LabelFusion:
    """Keeps the recent labels of each of `cameras`, and fuses them into LiDAR scans."""

    def __init__(self, cameras: Iterable[CameraConfig], has_odometry: bool) -> None:
        self._has_odometry = has_odometry
        self._recent_views: dict[str, TimestampBuffer[_CameraView]] = {
            camera.name: TimestampBuffer(FUSION_TOLERANCE) for camera in cameras
        }

    def add_image(self, labeled_image: LabeledImage) -> None:
        if buffer := self._recent_views.get(labeled_image.sensor.name):
            frame, labels = labeled_image.frame, labeled_image.segmentation.labels
            view = _CameraView(
                frame.stamp_ns, labels, frame.intrinsics, frame.extrinsics, frame.robot_pose
            )
            buffer.add_item(frame.stamp_ns, view)

    def update_pose(self, labeled_image: LabeledImage, pose: CameraPose) -> None:
        """Replace the estimates from when the image was labelled with its final `pose`."""
        buffer, stamp_ns = (
            self._recent_views.get(labeled_image.sensor.name),
            labeled_image.frame.stamp_ns,
        )
        if buffer and (view := buffer.find_nearest(stamp_ns)) and view.stamp_ns == stamp_ns:
            view.intrinsics, view.extrinsics = pose.camera, pose.extrinsics
            if self._has_odometry:  # otherwise the ground pose is constant, and shows no motion
                view.robot_pose = pose.ground_pose

    def fuse_camera_labels(self, labeled_scan: LabeledScan) -> LabeledScan:
        """Return `labeled_scan` fused with each camera's nearest image, in the cameras' order."""
        for buffer in self._recent_views.values():
            if view := buffer.find_nearest(labeled_scan.frame.stamp_ns):
                labeled_scan = _fuse_view(labeled_scan, view)
        return labeled_scan


def _estimate_motion(start_pose: Pose | None, end_pose: Pose | None) -> Pose | None:
    """Return `end_pose` relative to `start_pose`: the identity if there is no odometry at all."""
    if start_pose is None or end_pose is None:
        return np.eye(4) if start_pose is end_pose else None
    return invert_pose(start_pose) @ end_pose


def _fuse_view(labeled_scan: LabeledScan, view: _CameraView) -> LabeledScan:
    """Return `labeled_scan` with the image's labels fused into the returns that the camera sees.

    The robot's motion between the two stamps is compensated. If a calibration is missing, the
    labels are unchanged.
    """
    scan, mask = labeled_scan.scan, view.labels
    camera, camera_extrinsics = view.intrinsics, view.extrinsics
    lidar_extrinsics = labeled_scan.frame.extrinsics
    motion = _estimate_motion(view.robot_pose, labeled_scan.frame.robot_pose)
    if camera is None or camera_extrinsics is None or lidar_extrinsics is None or motion is None:
        return labeled_scan
    # The LiDAR at the scan's stamp, in the ground frame at the image's stamp.
    lidar_pose = SensorPose(lidar_extrinsics, motion)
    scan_to_camera = invert_pose(camera_extrinsics) @ lidar_pose.get_scan_pose(scan.rotation)
    rotation = scan_to_camera[:3, :3].astype(np.float32)
    translation = scan_to_camera[:3, 3:].astype(np.float32)
    points = rotation @ scan.points + translation
    in_front = np.flatnonzero(points[2] > (-np.inf if camera.fisheye else 0))
    visible, rows, columns = find_visible_pixels(
        points.take(in_front, 1).T, camera.resize_to((mask.shape[1], mask.shape[0]))
    )
    labels, indices = labeled_scan.labels.copy(), in_front[visible]
    labels[indices] = FUSION_TABLE[labels[indices], mask[rows, columns]]
    camera_labels = labeled_scan.camera_labels
    camera_labels = (
        np.full_like(labels, l5.IGNORE) if camera_labels is None else camera_labels.copy()
    )
    camera_labels[indices] = mask[rows, columns]
    return replace(labeled_scan, labels=labels, camera_labels=camera_labels)


def build_depth_scan(
    labeled_image: LabeledImage, camera_pose: CameraPose, vehicle: VehicleConfig
) -> tuple[Scan, Pixels]:
    """Return the depth of `labeled_image` as a Scan, and the image's label for each return."""
    depth, config = labeled_image.depth, labeled_image.sensor
    assert depth is not None
    if any(camera_pose.camera.distortion) and is_rectified(config.depth_topic):
        raise RegistrationError(
            "The depth is rectified and the image is not, so the pixels of "
            f"{config.depth_topic} and {config.frame_topic} do not match. "
            "Set image_topic to the rectified image."
        )
    points = unproject_depth(depth, camera_pose.camera)
    labels = resize_labels(labeled_image.segmentation.labels, depth.shape[::-1]).ravel()
    points[labels == l5.IGNORE] = 0
    scan = Scan(Cloud(points), vehicle, camera_pose.extrinsics)
    return scan, labels[scan.cloud_indices]
