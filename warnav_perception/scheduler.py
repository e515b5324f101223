"""Decides which sensor message the pipeline processes next, for the node and for bag replay.

A frame waits in the labelling queue for its NIR or depth, and then in the mapping queue for its
calibration and transforms. Each wait lasts at most `transform_timeout`. The two callers differ
only in their clock and their `DropPolicy`.
"""

import logging
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

from warnav_perception.arrays import Pixels
from warnav_perception.errors import SelfReturnError, TransformPendingError, WarnavError
from warnav_perception.geometry.sensor_pose import CameraPose, SensorPose
from warnav_perception.geometry.sensor_rig import SensorRig
from warnav_perception.mapping.grid import Costmap
from warnav_perception.mapping.terrain import Terrain
from warnav_perception.messages import NANOSECONDS, Header, Message, read_header
from warnav_perception.pipeline import LabeledFrame, LabeledImage, LabeledScan, Pipeline
from warnav_perception.sensors.frame_decoding import decode_camera_frame, decode_lidar_frame
from warnav_perception.sensors.segmentation import Segmentation
from warnav_perception.sensors.synchronization import TimestampBuffer
from warnav_perception.settings import FrameConfig, LidarConfig, Stream

log = logging.getLogger(__name__)

MAX_QUEUED_FRAMES = 32  # per sensor; bounds each queue if the clock does not advance


class DropPolicy(Enum):
    KEEP_NEWEST = auto()
    """A sensor's new frame replaces its queued one and takes its position, so latency cannot
    accumulate, and the sensors take turns whatever their rates. A waiting frame delays no other
    sensor."""
    KEEP_ALL = auto()
    """Every frame is processed, in the order of arrival."""


@dataclass(frozen=True)
class PrefetchedFrame:
    """The results for an image that depend on no other message, and so can be computed early."""

    image: Pixels
    segmentation: Segmentation | None


@dataclass(eq=False)
class FrameResult:
    """One sensor message, and the results of the stages that it has passed."""

    stream: Stream
    header: Header
    received_ns: int
    message: Message | None = None
    """The input, until it is labelled."""
    prefetched: PrefetchedFrame | None = None
    labeled_frame: LabeledFrame | None = None
    pose: SensorPose | None = None
    costmap: Costmap | None = None
    terrain: Terrain | None = None
    """The layers behind `costmap`, if a bag's replay was asked for them."""
    lost_streams: list[Stream] = field(default_factory=list)
    """The required streams that have no recent frame in `costmap`."""
    error: WarnavError | None = None
    """Why the frame has no labels, or no costmap."""
    is_past_labeling: bool = False
    wait_start_ns: int = 0
    """When the frame entered its current queue, by the scheduler's clock."""
    is_waiting: bool = False
    pose_error: WarnavError | None = None
    """Why the latest lookup of the pose failed."""

    @classmethod
    def from_message(
        cls,
        stream: Stream,
        message: Message,
        received_ns: int,
        prefetched: PrefetchedFrame | None = None,
    ) -> "FrameResult":
        return cls(stream, read_header(message), received_ns, message, prefetched)

    @property
    def stamp_ns(self) -> int:
        """The header's stamp, or the time of arrival if the driver left that at zero."""
        return self.header.stamp or self.received_ns


class Scheduler:
    """Queues the messages of all sensors, and passes them to `pipeline` when they are ready.

    Any thread may add messages and update `rig`. One thread takes frames, and processes each one
    before it takes the next.
    """

    def __init__(
        self, pipeline: Pipeline, drop_policy: DropPolicy, read_clock_ns: Callable[[], int]
    ) -> None:
        """`read_clock_ns` measures the waits. It need not be the clock of the stamps."""
        settings = pipeline.settings
        self.pipeline, self.rig = pipeline, SensorRig(settings.extract_config(FrameConfig))
        self.camera_poses: dict[str, CameraPose] = {}
        """The pose of each camera's last mapped frame, by sensor name."""
        self.self_return_errors: dict[Stream, SelfReturnError] = {}
        """The latest report for each LiDAR that has had returns from the vehicle's own body."""
        self._drops_frames = drop_policy is DropPolicy.KEEP_NEWEST
        self._read_clock_ns = read_clock_ns
        self._timeout_ns = settings.transform_timeout * NANOSECONDS
        self._sensors = {sensor.name: sensor for sensor in settings.sensor_configs}
        self._auxiliary_buffers: dict[str, dict[str, TimestampBuffer[Message]]] = {
            camera.name: {
                stream.role: TimestampBuffer(camera.pair_tolerance) for stream in camera.streams[1:]
            }
            for camera in settings.camera_configs
        }
        self._labeling_queue: list[FrameResult] = []
        self._mapping_queue: list[FrameResult] = []
        self._lock = threading.Lock()

    def add_frame(self, result: FrameResult) -> bool:
        """Add a message of any stream. Return whether an older frame was dropped for it."""
        stream = result.stream
        if stream.is_auxiliary:
            if not result.error:  # otherwise the camera's frame reports this input as missing
                buffer = self._auxiliary_buffers[stream.sensor_name][stream.role]
                buffer.add_item(result.stamp_ns, result.message)
            return False
        result.wait_start_ns = self._read_clock_ns()
        with self._lock:
            for index, queued in enumerate(self._labeling_queue if self._drops_frames else ()):
                # A frame that waits for NIR or depth is kept: a newer one would wait even longer.
                if queued.stream == stream and not queued.is_waiting:
                    self._labeling_queue[index] = result
                    return True
            self._labeling_queue.append(result)
        return False

    def take_frame(self, may_wait: bool = True) -> FrameResult | None:
        """Return a frame that is ready for `map_frame` if `is_past_labeling`, else `label_frame`.

        Return None if no frame is ready. With `may_wait` false, every queued frame is ready.
        """
        with self._lock:
            for result in self._list_candidates(self._mapping_queue):
                result.is_waiting = may_wait and self._should_wait_for_pose(result)
                if not result.is_waiting:
                    self._mapping_queue.remove(result)
                    return result
            busy_streams = {result.stream for result in self._mapping_queue if self._drops_frames}
            for result in self._list_candidates(self._labeling_queue):
                if result.stream in busy_streams:
                    continue
                result.is_waiting = may_wait and self._should_wait_for_auxiliary(result)
                if not result.is_waiting:
                    self._labeling_queue.remove(result)
                    self._mapping_queue.append(result)
                    return result
        return None

    def label_frame(self, result: FrameResult) -> None:
        """Decode and label the message, and set either `labeled_frame` or `error`."""
        try:
            if not result.error:
                result.labeled_frame = self._label_message(result)
        except WarnavError as error:
            result.error = error.drop_traceback()
        finally:
            result.message = result.prefetched = None
            result.is_past_labeling, result.wait_start_ns = True, self._read_clock_ns()

    def map_frame(self, result: FrameResult) -> None:
        """If the frame has labels, add them to the map, and set either `costmap` or `error`."""
        if (labeled_frame := result.labeled_frame) is None:
            return
        try:
            pose = result.pose or self._lookup_pose(result)
            if isinstance(labeled_frame, LabeledScan):
                result.costmap = self.pipeline.map_scan(labeled_frame, pose)
            else:
                assert isinstance(pose, CameraPose)
                self._record_camera_pose(result.stream, pose)
                result.costmap = self.pipeline.map_image(labeled_frame, pose)
            result.lost_streams = self.pipeline.get_lost_streams(result.stamp_ns)
        except WarnavError as error:
            result.error = error.drop_traceback()

    def process_frames(self, may_wait: bool = True) -> Iterator[FrameResult]:
        """Label and map the frames that are ready, and yield each one as it is completed."""
        while result := self.take_frame(may_wait):
            if result.is_past_labeling:
                self.map_frame(result)
                yield result
            else:
                self.label_frame(result)

    def get_time_to_deadline(self) -> float | None:
        """Return the seconds until the first wait times out, or None if no frame is waiting."""
        start_times_ns = [result.wait_start_ns for result in self._list_waiting_frames()]
        if not start_times_ns:
            return None
        return max(0, min(start_times_ns) + self._timeout_ns - self._read_clock_ns()) / NANOSECONDS

    def get_pose_errors(self, min_wait_s: float) -> dict[Stream, WarnavError]:
        """Return why each frame that has waited over `min_wait_s` for its pose still has none."""
        latest_start_ns = self._read_clock_ns() - min_wait_s * NANOSECONDS
        return {
            result.stream: result.pose_error
            for result in self._list_waiting_frames()
            if result.pose_error and result.wait_start_ns < latest_start_ns
        }

    def _list_waiting_frames(self) -> list[FrameResult]:
        with self._lock:
            queued_results = (*self._labeling_queue, *self._mapping_queue)
            return [result for result in queued_results if result.is_waiting]

    def _list_candidates(self, queue: list[FrameResult]) -> list[FrameResult]:
        """Return the frames that may leave `queue`: each sensor's first, or only the first."""
        if not self._drops_frames:
            return queue[:1]
        first_frames: dict[Stream, FrameResult] = {}
        for result in queue:
            first_frames.setdefault(result.stream, result)
        return list(first_frames.values())

    def _is_timed_out(self, result: FrameResult, queue: list[FrameResult]) -> bool:
        is_full = len(queue) > MAX_QUEUED_FRAMES * len(self._sensors)
        return is_full or self._read_clock_ns() - result.wait_start_ns > self._timeout_ns

    def _should_wait_for_auxiliary(self, result: FrameResult) -> bool:
        buffers = self._auxiliary_buffers.get(result.stream.sensor_name, {}).values()
        is_pending = any(buffer.is_pending(result.stamp_ns) for buffer in buffers)
        return is_pending and not self._is_timed_out(result, self._labeling_queue)

    def _should_wait_for_pose(self, result: FrameResult) -> bool:
        """Look up `result.pose`, and return whether that failed and should be retried."""
        if result.labeled_frame is None or self._is_timed_out(result, self._mapping_queue):
            return False
        try:
            result.pose = self._lookup_pose(result)
        except WarnavError as error:
            result.pose_error = error.drop_traceback()
            has_newer_frame = any(queued.stream == result.stream for queued in self._labeling_queue)
            # If the transform is only late, a newer frame would need an even later one.
            is_late = isinstance(error, TransformPendingError)
            return is_late or not (self._drops_frames and has_newer_frame)
        except Exception:  # `map_frame` repeats the lookup, and raises this outside the lock
            return False
        return False

    def _label_message(self, result: FrameResult) -> LabeledFrame:
        sensor, stamp_ns = self._sensors[result.stream.sensor_name], result.stamp_ns
        if isinstance(sensor, LidarConfig):
            lidar_frame = decode_lidar_frame(sensor, result.message, stamp_ns, self.rig)
            labeled_scan = self.pipeline.label_scan(lidar_frame)
            if outline := labeled_scan.body_outline:
                self.self_return_errors[result.stream] = _create_self_return_error(outline)
            return labeled_scan
        auxiliary_messages = {
            role: buffer.find_nearest(stamp_ns)
            for role, buffer in self._auxiliary_buffers[sensor.name].items()
        }
        prefetched = result.prefetched
        image = prefetched.image if prefetched else None
        frame = decode_camera_frame(
            sensor, result.message, stamp_ns, self.rig, auxiliary_messages, image
        )
        return self.pipeline.label_image(frame, prefetched.segmentation if prefetched else None)

    def _lookup_pose(self, result: FrameResult) -> SensorPose:
        frame_id, labeled_frame = result.header.frame_id, result.labeled_frame
        if isinstance(labeled_frame, LabeledImage):
            camera, image_size = labeled_frame.sensor, labeled_frame.frame.size
            return self.rig.get_camera_pose(camera, frame_id, image_size, result.stamp_ns)
        return self.rig.get_lidar_pose(frame_id, result.stamp_ns)

    def _record_camera_pose(self, stream: Stream, pose: CameraPose) -> None:
        """Update `camera_poses`, and log the first pose: a wrong height scales every range."""
        if stream.sensor_name not in self.camera_poses:
            log.info(
                "The %s is %.2f m above the ground of %s, and looks down by %.1f degrees.",
                *(stream, pose.height, self.rig.base_frame, pose.pitch),
            )
        self.camera_poses[stream.sensor_name] = pose


def _create_self_return_error(body_outline: Mapping[str, float]) -> SelfReturnError:
    values = ", ".join(f"{name}={value:g}" for name, value in body_outline.items())
    return SelfReturnError(
        "LiDAR returns move with the vehicle, and leave lethal cells on its track. If they come "
        f"from its own body, set {values} (m) to filter them out."
    )
