"""Transformation of a bag's labelled LiDAR points into the fixed frame and the camera image."""

from collections.abc import Iterator, Sequence

from warnav_perception.arrays import Array, Pixels, Pose
from warnav_perception.bags.reader import Bag
from warnav_perception.bags.rig_loading import (
    preload_calibration,
    preload_static_transforms,
    update_rig,
)
from warnav_perception.bags.run import PROVENANCE_TOPIC
from warnav_perception.bags.serialization import deserialize_record, read_stamp
from warnav_perception.bags.storage import Record
from warnav_perception.bags.topic_catalog import TopicCatalog
from warnav_perception.bags.transform_discovery import resolve_transform_topics
from warnav_perception.errors import EvaluationError, Option, TopicError
from warnav_perception.geometry.sensor_pose import CameraPose
from warnav_perception.geometry.sensor_rig import SensorRig
from warnav_perception.geometry.transforms import invert_pose, transform_points
from warnav_perception.geometry.visibility import find_visible_pixels
from warnav_perception.messages import NANOSECONDS, Header, Message, read_header
from warnav_perception.sensors.clouds import read_points
from warnav_perception.settings import FrameConfig, Settings

LOOKAHEAD_NS = NANOSECONDS // 2  # transforms are read this far past a queried stamp


class BagGeometry:
    """Poses, calibration and scans, each read from the first of `bags` that has its topic.

    Transforms and scans are read incrementally, so stamps must be queried in the bag's order.
    `settings` must have at most one camera, as `Settings.isolate_sensor` returns them.
    """

    def __init__(self, bags: Sequence[Bag], settings: Settings) -> None:
        def find_bag(topic: str) -> Bag:
            return next((bag for bag in bags if bag.count_messages(topic)), bags[0])

        sources = _resolve_transform_sources(bags, settings)
        dynamic_sources = [
            (bag, bag_settings)
            for bag, bag_settings in sources
            if any(map(bag.count_messages, bag_settings.dynamic_transform_topics))
        ]
        dynamic_bag, self.settings = (dynamic_sources or sources)[0]
        self._camera = settings.get_camera()
        self._rig = SensorRig(self.settings.extract_config(FrameConfig))
        for bag, bag_settings in reversed(sources):  # so that the first bag overrides the others
            preload_static_transforms(bag, self._rig, bag_settings.tf_static_topic)
        preload_calibration(find_bag(self._camera.calibration_topic), self._rig, self._camera)
        self._transform_records = dynamic_bag.read_records(self.settings.dynamic_transform_topics)
        self._latest_transform_ns = -1
        self._bags = bags
        self._scan_records: Iterator[Record] | None = None
        self._scan_record: Record | None = None

    def get_ground_pose(self, stamp_ns: int) -> Pose:
        """Return the pose of the ground under the robot in the fixed frame, at `stamp_ns`."""
        self._read_transforms_until(stamp_ns)
        return self._rig.get_ground_pose(stamp_ns)

    def get_frame_pose(self, frame_id: str, stamp_ns: int) -> Pose:
        """Return the pose of `frame_id` in the fixed frame, at `stamp_ns`."""
        self._read_transforms_until(stamp_ns)
        return self._rig.transforms.lookup_transform(
            self.settings.fixed_frame, frame_id.lstrip("/"), stamp_ns
        )

    def read_truth_points(self, truth_cloud: Message) -> Array:
        """Return the (N, 3) points of `truth_cloud` in the fixed frame, in metres.

        A cloud that has labels but no coordinates uses those of the scan with the same stamp.
        """
        header, cloud = read_header(truth_cloud), truth_cloud
        if not any(field.name == "x" for field in truth_cloud.fields):
            cloud = self._find_scan(header, truth_cloud.width * truth_cloud.height)
        return transform_points(
            read_points(cloud), self.get_frame_pose(cloud.header.frame_id, header.stamp)
        )

    def get_camera_pose(self, frame_id: str, image: Pixels, stamp_ns: int) -> CameraPose:
        """Return the camera's pose at `stamp_ns`, with intrinsics for the size of `image`."""
        self._read_transforms_until(stamp_ns)
        return self._rig.get_camera_pose(
            self._camera, frame_id, (image.shape[1], len(image)), stamp_ns
        )

    def sample_mask(self, points: Array, mask: Pixels, header: Header) -> tuple[Array, Array]:
        """Project (N, 3) fixed-frame `points` into `mask`, the labels of the image with `header`.

        Returns the indices of the visible points, and the label of the pixel of each.
        """
        pose = self.get_camera_pose(header.frame_id, mask, header.stamp)
        camera_points = transform_points(points, invert_pose(pose.ground_pose @ pose.extrinsics))
        visible_indices, rows, columns = find_visible_pixels(camera_points, pose.camera)
        return visible_indices, mask[rows, columns]

    def _read_transforms_until(self, stamp_ns: int) -> None:
        while self._latest_transform_ns < stamp_ns + LOOKAHEAD_NS and (
            record := next(self._transform_records, None)
        ):
            update_rig(record, self._rig)
            self._latest_transform_ns = self._rig.transforms.latest_stamp_ns

    def _read_scans(self, frame_id: str) -> Iterator[Record]:
        """Yield the scans of the LiDAR in `frame_id` or, if none is, those of every LiDAR."""
        for bag in self._bags:
            catalog = TopicCatalog(bag)
            if topics := catalog.lidar_topics:
                matches = catalog.filter_by_frame(topics, frame_id.lstrip("/"))
                yield from bag.read_records(matches or topics)
                return

    def _find_scan(self, header: Header, point_count: int) -> Message:
        """Read forward to the scan that has the stamp of `header` and `point_count` points."""
        self._scan_records = self._scan_records or self._read_scans(header.frame_id)
        while self._scan_record is None or read_stamp(self._scan_record) <= header.stamp:
            if self._scan_record and read_stamp(self._scan_record) == header.stamp:
                scan = deserialize_record(self._scan_record)
                if scan.width * scan.height == point_count:
                    return scan
            if (record := next(self._scan_records, None)) is None:
                break
            self._scan_record = record
        raise EvaluationError(
            "The ground truth cloud has no coordinates, and no scan has its stamp "
            f"({header.stamp} ns) and its {point_count} points. Pass the bag that contains the "
            "scans as ",
            Option("truth_path"),
            ".",
        )


def _resolve_transform_sources(
    bags: Sequence[Bag], settings: Settings
) -> list[tuple[Bag, Settings]]:
    """Return each bag that has the requested transform topics, with its resolved settings.

    Raise TopicError if there is none.
    """
    sources, errors = [], []
    for bag in bags:
        bag_settings = settings
        if bag.count_messages(PROVENANCE_TOPIC):  # `warnav run` writes only /tf and /tf_static
            bag_settings = settings.replace_values({"tf_namespace": None, "odometry_topic": None})
        try:
            sources.append((bag, resolve_transform_topics(bag_settings, bag)))
        except TopicError as error:
            errors.append(error)
    if not sources:
        raise errors[-1]
    return sources
