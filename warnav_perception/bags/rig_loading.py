"""Loads a bag's calibration, transform and odometry messages into a SensorRig."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import islice

from warnav_perception.bags.reader import Bag
from warnav_perception.bags.serialization import (
    CAMERA_INFO_TYPE,
    ODOMETRY_TYPE,
    TRANSFORM_TYPES,
    deserialize_record,
)
from warnav_perception.bags.storage import Record
from warnav_perception.errors import WarnavError
from warnav_perception.geometry.sensor_rig import SensorRig
from warnav_perception.messages import NANOSECONDS
from warnav_perception.settings import CameraConfig, FrameConfig, Settings

TF_TOPIC, TF_STATIC_TOPIC = "/tf", "/tf_static"
MAX_PRELOADED_TRANSFORMS = 1000  # messages on /tf_static
TF_SAMPLE_DURATION_NS = 2 * NANOSECONDS


def preload_rig(bag: Bag, rig: SensorRig, cameras: Iterable[CameraConfig]) -> None:
    """Load the static transforms, and the first calibration of each of `cameras`, into `rig`.

    A recorder may receive them late, although the vehicle had them from the start.
    """
    for camera in cameras:
        preload_calibration(bag, rig, camera)
    preload_static_transforms(bag, rig, rig.config.tf_static_topic)


def preload_static_transforms(bag: Bag, rig: SensorRig, topic: str) -> None:
    records = list(islice(bag.read_records([topic]), MAX_PRELOADED_TRANSFORMS))
    for record in reversed(records):  # so that the earliest overrides the later ones
        update_rig(record, rig)


def preload_calibration(bag: Bag, rig: SensorRig, camera: CameraConfig) -> None:
    if camera.calibration_topic in bag.list_topics(CAMERA_INFO_TYPE):
        rig.camera_infos[camera.name] = bag.read_first_message(camera.calibration_topic)


def load_initial_rig(bag: Bag, settings: Settings) -> SensorRig:
    """Return a rig that shows the transform tree: TF_SAMPLE_DURATION_NS of each dynamic topic."""
    rig = SensorRig(settings.extract_config(FrameConfig))
    preload_rig(bag, rig, [])
    for topic in settings.dynamic_transform_topics:
        start_ns = 0
        for record in bag.read_records([topic]):
            start_ns = start_ns or record.received_ns
            if record.received_ns - start_ns > TF_SAMPLE_DURATION_NS:
                break
            update_rig(record, rig)
    return rig


def update_rig(record: Record, rig: SensorRig, cameras: Iterable[CameraConfig] = ()) -> None:
    """Apply a TFMessage, an Odometry, or the CameraInfo of any of `cameras`, if it is valid."""
    topic = record.topic
    with suppress(WarnavError):  # a frame that depends on this record reports what is missing
        if topic.message_type in TRANSFORM_TYPES:
            is_static = topic.name.endswith(TF_STATIC_TOPIC)
            rig.transforms.add_message(deserialize_record(record), is_static, record.received_ns)
        elif topic.message_type == ODOMETRY_TYPE:
            rig.add_odometry(deserialize_record(record), record.received_ns)
        elif topic.message_type == CAMERA_INFO_TYPE:
            for camera in cameras:
                if camera.calibration_topic == topic.name:
                    rig.camera_infos[camera.name] = deserialize_record(record)
