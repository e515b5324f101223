"""The algorithm: label each sensor's frame, project the labels into one map, and compute costs.

This is the library's entry point, and the node and the offline tools run the same object. It takes
arrays, calibration and poses. It needs no ROS message and reads no clock: all times are the stamps
of the frames. A step that cannot use a frame raises a WarnavError that names the cause, and the
pipeline remains usable for the next frame.
"""

from collections.abc import Collection, Mapping
from typing import TypeAlias

from warnav_perception.arrays import Size
from warnav_perception.errors import MissingExtrinsicsError
from warnav_perception.geometry.camera_model import Camera
from warnav_perception.geometry.sensor_pose import CameraPose, SensorPose
from warnav_perception.geometry.transforms import make_optical_pose, make_pose
from warnav_perception.mapping.grid import Costmap
from warnav_perception.mapping.mapper import Mapper
from warnav_perception.perception.camera import LabeledImage
from warnav_perception.perception.fusion import LabelFusion, build_depth_scan
from warnav_perception.perception.labelers import Labelers
from warnav_perception.perception.lidar import LabeledScan
from warnav_perception.sensors.clouds import Cloud
from warnav_perception.sensors.frames import CameraFrame, LidarFrame
from warnav_perception.sensors.segmentation import Segmentation
from warnav_perception.settings import CAMERA, DEPTH, LIDAR, NIR, Settings, Stream, VehicleConfig
from warnav_perception.warm_up import warm_up_kernels

__all__ = [
    "Camera",
    "CameraFrame",
    "Cloud",
    "Costmap",
    "LabeledFrame",
    "LabeledImage",
    "LabeledScan",
    "LidarFrame",
    "Pipeline",
    "make_optical_pose",
    "make_pose",
]

LabeledFrame: TypeAlias = LabeledImage | LabeledScan


class Pipeline:
    """Converts the frames of any number of cameras and LiDARs to labels and one costmap."""

    def __init__(
        self,
        settings: Settings,
        image_sizes: Mapping[str, Size] | None = None,
        worker_count: int = 1,
    ) -> None:
        """Load the models.

        `image_sizes` has the width and height of each camera's images, by name, so that no engine
        is built during the first frame. `worker_count` threads may prefetch segmentations.
        """
        self.settings = settings
        self.labelers = Labelers(settings, image_sizes or {}, worker_count)
        roles = {stream.role for stream in settings.streams}
        warm_up_kernels(CAMERA in roles, bool(roles & {LIDAR, DEPTH}))
        self.mapper = Mapper(settings.map_config)
        fused_cameras = settings.camera_configs if settings.lidar_configs else []
        self._fusion = LabelFusion(fused_cameras, settings.has_odometry)
        self._vehicle = settings.extract_config(VehicleConfig)
        # The models are trained to work without NIR, so its loss does not degrade the costmap.
        self._required_streams = [stream for stream in settings.streams if stream.role != NIR]
        self._optional_sensors = {
            sensor.name for sensor in settings.sensor_configs if sensor.heartbeat_when_degraded
        }

    def process_image(self, frame: CameraFrame) -> tuple[LabeledImage, Costmap]:
        """Label a camera frame and add it to the map. Return its labels and the new costmap."""
        pose = frame.get_pose(self.settings.has_odometry)
        labeled_image = self.label_image(frame)
        return labeled_image, self.map_image(labeled_image, pose)

    def process_scan(self, frame: LidarFrame) -> tuple[LabeledScan, Costmap]:
        """Label a LiDAR frame and add it to the map. Return its labels and the new costmap."""
        pose = frame.get_pose(self.settings.has_odometry)
        labeled_scan = self.label_scan(frame)
        return labeled_scan, self.map_scan(labeled_scan, pose)

    # Labelling needs no calibration or pose. It is a separate step, so that the node can publish
    # a mask while the transform at the mask's stamp is still pending.

    def label_image(
        self, frame: CameraFrame, prefetched: Segmentation | None = None
    ) -> LabeledImage:
        """Reject a blank or frozen image, and classify each pixel with the camera's network."""
        labeled_image = self.labelers.get_camera(frame.sensor_name).label_frame(frame, prefetched)
        self._fusion.add_image(labeled_image)
        return labeled_image

    def label_scan(self, frame: LidarFrame) -> LabeledScan:
        """Classify each point with the LiDAR's network, then refine those that a camera sees."""
        labeled_scan = self.labelers.get_lidar(frame.sensor_name).label_frame(frame)
        return self._fusion.fuse_camera_labels(labeled_scan)

    def map_image(self, labeled_image: LabeledImage, pose: CameraPose) -> Costmap:
        """Project the mask onto the ground: as measured by depth or a LiDAR, or else a plane."""
        camera, stamp_ns = labeled_image.sensor, labeled_image.frame.stamp_ns
        self._fusion.update_pose(labeled_image, pose)
        if labeled_image.depth is not None:
            scan, camera_labels = build_depth_scan(labeled_image, pose, self._vehicle)
            stream, labels = camera.get_stream(DEPTH), scan.apply_geometric_limits(camera_labels)
            self.mapper.add_scan(
                stream, scan, labels, pose, stamp_ns, camera_labels, camera.depth_range
            )
        self.mapper.add_image(camera.stream, labeled_image.segmentation, pose, stamp_ns)
        return self.mapper.build_costmap(pose.ground_pose)

    def map_scan(self, labeled_scan: LabeledScan, pose: SensorPose) -> Costmap:
        """Mark the ground, the obstacles and the negative obstacles that the returns show."""
        stream, frame = labeled_scan.sensor.stream, labeled_scan.frame
        if frame.extrinsics is None:  # the vehicle's body was filtered out at the wrong position
            raise MissingExtrinsicsError("The scan arrived before the LiDAR's extrinsics.")
        scan, labels = labeled_scan.scan, labeled_scan.labels
        self.mapper.add_scan(stream, scan, labels, pose, frame.stamp_ns, labeled_scan.camera_labels)
        return self.mapper.build_costmap(pose.ground_pose)

    # The heartbeat tells the planner that the costmap can be trusted.

    def get_lost_streams(self, stamp_ns: int) -> list[Stream]:
        """Return the required streams with no frame within `heartbeat_timeout` of `stamp_ns`."""
        is_recent = self.mapper.is_recent
        return [stream for stream in self._required_streams if not is_recent(stream, stamp_ns)]

    def allows_heartbeat(self, lost_streams: Collection[Stream]) -> bool:
        """Return whether a costmap that was made without `lost_streams` may get a heartbeat."""
        return all(stream.sensor_name in self._optional_sensors for stream in lost_streams)

    def close(self) -> None:
        """Release the networks."""
        self.labelers.close()
