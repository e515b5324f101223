"""Feeds a bag to the scheduler as the node would, but without dropping frames."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import count

from warnav_perception.arrays import Size
from warnav_perception.bags.prefetch import prefetch_frames
from warnav_perception.bags.reader import Bag
from warnav_perception.bags.rig_loading import preload_rig, update_rig
from warnav_perception.bags.serialization import deserialize_record, read_stamp
from warnav_perception.bags.storage import Record
from warnav_perception.errors import WarnavError
from warnav_perception.messages import Header
from warnav_perception.parallel import get_worker_count
from warnav_perception.pipeline import Pipeline
from warnav_perception.scheduler import DropPolicy, FrameResult, PrefetchedFrame, Scheduler
from warnav_perception.sensors.images import decode_image
from warnav_perception.settings import Settings, Stream

WARM_UP_FRAMES = 2  # processed before a selected frame, so that a frozen sensor can be detected


class BagReplay:
    """A pipeline for one bag. `settings` must have been resolved against the bag's topics."""

    def __init__(self, bag: Bag, settings: Settings) -> None:
        self._bag, self._cameras = bag, settings.camera_configs
        self._streams = {stream.topic: stream for stream in settings.streams}
        self._transform_topics = [settings.tf_static_topic, *settings.dynamic_transform_topics]
        image_count = sum(bag.count_messages(camera.frame_topic) for camera in self._cameras)
        self._worker_count = get_worker_count(image_count, settings.threads)
        self.pipeline = Pipeline(settings, self._read_image_sizes(), self._worker_count)
        self._time_ns = 0  # the receive time of the current record, on which waits are measured
        self._scheduler = Scheduler(self.pipeline, DropPolicy.KEEP_ALL, lambda: self._time_ns)

    def process_all_frames(self, include_terrain: bool = False) -> Iterator[FrameResult]:
        """Label and map every camera and LiDAR frame, and yield the results in recording order.

        A frame with an error has the previous costmap, aged to its stamp, if there is one.
        `include_terrain` sets each result's `terrain`.
        """
        for result in self._schedule_records():
            if result.error:
                result.costmap = self.pipeline.mapper.build_aged_costmap(result.stamp_ns)
            if include_terrain and result.costmap:
                result.terrain = self.pipeline.mapper.build_terrain()
            yield result

    def label_selected_frames(self, frame_indices: Collection[int]) -> Iterator[FrameResult]:
        """Label only the frames at `frame_indices`, without mapping. There must be one stream."""
        ((topic, stream),), frame_counter = self._streams.items(), count()
        rig = self._scheduler.rig
        preload_rig(self._bag, rig, self._cameras)
        required_indices = {
            index - offset
            for index in frame_indices
            for offset in range(min(index, WARM_UP_FRAMES) + 1)
        }
        is_selected = (index in frame_indices for index in sorted(required_indices))
        records = (
            record
            for record in self._bag.read_records([topic, *self._transform_topics])
            if record.topic.name != topic or next(frame_counter) in required_indices
        )
        for record, prefetched in prefetch_frames(records, self.pipeline, self._worker_count):
            if record.topic.name != topic:
                update_rig(record, rig)
                continue
            result = _read_frame(stream, record, prefetched)
            self._scheduler.label_frame(result)
            if next(is_selected):
                yield result

    def list_sensor_warnings(self) -> list[str]:
        """Return the warnings so far that concern a sensor's configuration, and not one frame."""
        errors = self._scheduler.self_return_errors
        return [f"{stream.message_prefix}{error}" for stream, error in errors.items()]

    def close(self) -> None:
        self.pipeline.close()

    def _schedule_records(self) -> Iterator[FrameResult]:
        scheduler = self._scheduler
        preload_rig(self._bag, scheduler.rig, self._cameras)
        calibration_topics = [camera.calibration_topic for camera in self._cameras]
        topics = [*self._streams, *calibration_topics, *self._transform_topics]
        records = self._bag.read_records(topics)
        for record, prefetched in prefetch_frames(records, self.pipeline, self._worker_count):
            self._time_ns = record.received_ns
            if stream := self._streams.get(record.topic.name):
                scheduler.add_frame(_read_frame(stream, record, prefetched))
            else:
                update_rig(record, scheduler.rig, self._cameras)
            yield from scheduler.process_frames()
        yield from scheduler.process_frames(may_wait=False)

    def _read_image_sizes(self) -> dict[str, Size]:
        """Return the size of each camera's first image, so that no other engine is built."""
        image_sizes = {}
        for camera in self._cameras:
            if message := self._bag.read_first_message(camera.frame_topic):
                with suppress(WarnavError):
                    height, width, _ = decode_image(message).shape
                    image_sizes[camera.name] = (width, height)
        return image_sizes


def _read_frame(stream: Stream, record: Record, prefetched: PrefetchedFrame | None) -> FrameResult:
    try:
        message = deserialize_record(record)
    except WarnavError as error:
        return FrameResult(
            stream, Header(read_stamp(record), ""), record.received_ns, error=error.drop_traceback()
        )
    return FrameResult.from_message(stream, message, record.received_ns, prefetched)
