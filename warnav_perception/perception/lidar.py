"""Segmentation of a LiDAR point cloud."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from warnav_perception.arrays import Pixels
from warnav_perception.inference.lidar import LidarSegmenter
from warnav_perception.sensors.frames import LidarFrame
from warnav_perception.sensors.health import SensorMonitor
from warnav_perception.sensors.ranging.scan import Scan
from warnav_perception.sensors.ranging.self_returns import SelfReturnDetector
from warnav_perception.settings import LIDAR, LidarConfig, VehicleConfig


@dataclass(frozen=True)
class LabeledScan:
    """A LiDAR frame with its labels."""

    sensor: LidarConfig
    frame: LidarFrame
    scan: Scan
    labels: Pixels
    """One class id for each return of `scan`."""
    camera_labels: Pixels | None = None
    """If an image was fused, its label for each return, or IGNORE where no camera sees that."""
    body_outline: Mapping[str, float] = field(default_factory=dict)
    """If returns have moved with the vehicle, the `body_*` parameters (m) that would mask them."""

    @property
    def point_labels(self) -> Pixels:
        """The uint8 L5 class id of each point of the cloud; 255 for no return or the body."""
        return self.scan.expand_labels_to_cloud(self.labels)


class LidarLabeler:
    """Labels the frames of one LiDAR. `segmenter` may be shared."""

    def __init__(
        self, config: LidarConfig, vehicle: VehicleConfig, segmenter: LidarSegmenter
    ) -> None:
        self._config, self._vehicle, self._segmenter = config, vehicle, segmenter
        self._monitor, self._self_returns = SensorMonitor(LIDAR), SelfReturnDetector(vehicle)

    def label_frame(self, frame: LidarFrame) -> LabeledScan:
        """Level the cloud, estimate its ground and segment it. A faulty one raises WarnavError."""
        twist = frame.twist if self._config.deskew else None
        scan = Scan(frame.cloud, self._vehicle, frame.extrinsics, twist)
        self._monitor.check_ranges(scan.range_image.ranges, frame.robot_pose)
        if frame.extrinsics is not None and frame.robot_pose is not None:
            self._self_returns.add_scan(scan, frame.extrinsics, frame.robot_pose)
        labels, outline = self._segmenter(scan), self._self_returns.outline
        return LabeledScan(self._config, frame, scan, labels, body_outline=outline)
