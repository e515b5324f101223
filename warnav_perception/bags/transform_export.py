"""Writes the transforms that a run used to /tf and /tf_static, where viewers expect them."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from warnav_perception.bags.reader import Bag
from warnav_perception.bags.rig_loading import (
    TF_STATIC_TOPIC,
    TF_TOPIC,
    load_initial_rig,
    preload_rig,
    update_rig,
)
from warnav_perception.bags.serialization import (
    ODOMETRY_TYPE,
    TRANSFORM_TYPES,
    deserialize_record,
    read_stamp,
)
from warnav_perception.bags.storage import Record
from warnav_perception.bags.writer import BagWriter
from warnav_perception.errors import TransformError, WarnavError
from warnav_perception.geometry.sensor_rig import SensorRig
from warnav_perception.geometry.transform_buffer import MAX_EXTRAPOLATION_NS, read_transforms
from warnav_perception.geometry.transforms import make_pose
from warnav_perception.messages import Header, MessageSpec
from warnav_perception.sensors.message_builders import build_transforms_message
from warnav_perception.settings import FrameConfig, Settings


class TransformExporter:
    """Removes the transforms' namespace, and converts odometry messages to transforms."""

    def __init__(self, bag: Bag, settings: Settings, writer: BagWriter) -> None:
        """`settings` must have been resolved against the topics of `bag`."""
        self._writer, self._rig = writer, SensorRig(settings.extract_config(FrameConfig))
        self.topics = [settings.tf_static_topic, *settings.dynamic_transform_topics]
        self._odometry_edge: tuple[str, str] | None = None
        if settings.odometry_topic:
            preload_rig(bag, self._rig, [])
            self._odometry_edge = load_initial_rig(bag, settings).transforms.odometry_edge
        self._first_odometry_ns: int | None = None
        self._has_extrapolated = False

    def write_record(self, record: Record) -> None:
        """Write a record of one of `topics`. Records must be passed in the bag's order."""
        if self._odometry_edge:
            update_rig(record, self._rig)
        with suppress(WarnavError):  # the pipeline ignores an invalid record too
            if record.topic.message_type in TRANSFORM_TYPES:
                self._write_transforms(record)
            elif record.topic.message_type == ODOMETRY_TYPE:
                self._write_odometry(record)

    def _write_transforms(self, record: Record) -> None:
        topic = TF_STATIC_TOPIC if record.topic.name.endswith(TF_STATIC_TOPIC) else TF_TOPIC
        if not (self._odometry_edge or record.topic.is_ros1):
            self._writer.copy_record(replace(record, topic=replace(record.topic, name=topic)))
            return
        # A frame has one parent, so the transform that the odometry overrides is left out.
        overridden_frame = self._odometry_edge[1] if self._odometry_edge else None
        message = deserialize_record(record)
        self._write_merged(
            topic,
            record.received_ns,
            (
                build_transforms_message(header, {child: make_pose(sample[:3], sample[3:])})
                for header, child, sample in read_transforms(message)
                if child != overridden_frame
            ),
        )

    def _write_odometry(self, record: Record) -> None:
        if not self._odometry_edge:
            return
        (parent, child), transforms = self._odometry_edge, self._rig.transforms

        def build_message(stamp_ns: int, lookup_stamp_ns: int | None) -> MessageSpec:
            pose = transforms.lookup_transform(parent, child, lookup_stamp_ns)
            return build_transforms_message(Header(stamp_ns, parent), {child: pose})

        stamp_ns = read_stamp(record)
        if transforms.odometry_stamp_ns != stamp_ns:
            return  # the pose is invalid
        try:
            messages = [build_message(stamp_ns, stamp_ns)]
        except TransformError:  # a joint between the two frames has no pose at that stamp yet
            messages = [build_message(stamp_ns, None)]
        # The run maps frames that precede the first odometry, so their poses are written too.
        self._first_odometry_ns = self._first_odometry_ns or stamp_ns
        if (
            not self._has_extrapolated
            and stamp_ns - self._first_odometry_ns >= MAX_EXTRAPOLATION_NS
        ):
            self._has_extrapolated = True
            earliest_ns = max(1, self._first_odometry_ns - MAX_EXTRAPOLATION_NS)
            with suppress(TransformError):
                messages.insert(0, build_message(earliest_ns, earliest_ns))
        self._write_merged(TF_TOPIC, record.received_ns, messages)

    def _write_merged(self, topic: str, received_ns: int, messages: Iterable[MessageSpec]) -> None:
        """Write one TFMessage with the transforms of all `messages`, unless there are none."""
        if transforms := [stamped for spec in messages for stamped in spec.fields["transforms"]]:
            merged = MessageSpec("tf2_msgs/TFMessage", transforms=transforms)
            self._writer.write_message(topic, received_ns, merged)
