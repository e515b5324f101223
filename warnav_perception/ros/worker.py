"""The thread that runs the scheduler, so that inference never blocks the executor."""

import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from warnav_perception.errors import LateFrameError, UnexpectedError, WarnavError
from warnav_perception.messages import NANOSECONDS, Message
from warnav_perception.outputs import (
    RateLimiter,
    build_costmap_messages,
    build_frame_messages,
    build_terrain_message,
)
from warnav_perception.pipeline import LabeledImage, Pipeline
from warnav_perception.ros.publishers import Publishers
from warnav_perception.ros.statistics import (
    INPUT,
    NOT_LABELED,
    NOT_MAPPED,
    OUTPUT,
    RECEIVED,
    SKIPPED,
    FrameStatistics,
)
from warnav_perception.ros.throttled_log import ThrottledLog
from warnav_perception.scheduler import DropPolicy, FrameResult, Scheduler
from warnav_perception.settings import DEPTH, NIR, Stream

# A stamp further than this from the node's time is on another clock, as in a replayed bag.
MAX_CLOCK_OFFSET = 3600  # s
JOIN_TIMEOUT = 2.0  # s
RECENT_MAPPING_WINDOW = 0.3  # s after a mapped frame, during which no aged costmap is published


class RunningStage(NamedTuple):
    name: str
    stream: Stream
    start_time: float  # from `time.monotonic()`


class Worker:
    """Labels, maps and publishes the newest frame of each sensor on a background thread."""

    def __init__(
        self, pipeline: Pipeline, publishers: Publishers, get_time_ns: Callable[[], int]
    ) -> None:
        """Start the thread. `get_time_ns` reads the node's clock."""
        self.pipeline, self._publishers, self._get_time_ns = pipeline, publishers, get_time_ns
        # Waits are measured on the steady clock, so that they end while a simulation is paused.
        self.scheduler = Scheduler(pipeline, DropPolicy.KEEP_NEWEST, time.monotonic_ns)
        self.total_statistics = FrameStatistics()
        self.sensors = pipeline.settings.sensor_configs
        self.statistics = {
            sensor.name: FrameStatistics(self.total_statistics) for sensor in self.sensors
        }
        self.log = ThrottledLog()
        self.errors: dict[Stream, WarnavError | None] = {}
        """Why each stream's last frame was rejected or gave no heartbeat, or None on success."""
        self.last_mapped: FrameResult | None = None
        self.current_stage: RunningStage | None = None
        """None while the thread is idle."""
        self._wakeup, self._stop_requested = threading.Event(), False
        self._mapper_lock = threading.Lock()
        self._last_costmap_times_ns = (0, 0)  # its stamp, and the node's time when it was built
        self._last_mapping_time = 0.0  # from `time.monotonic()`
        self._terrain_limiter = RateLimiter(pipeline.settings.terrain_rate)
        self._is_terrain_due = False
        self._thread = threading.Thread(target=self._run_loop, name="pipeline", daemon=True)
        self._thread.start()

    def submit_message(self, stream: Stream, message: Message) -> None:
        """Pass a message of any stream to the scheduler."""
        result = FrameResult.from_message(stream, message, self._get_time_ns())
        is_older_frame_dropped = self.scheduler.add_frame(result)
        if not stream.is_auxiliary:
            statistics = self.statistics[stream.sensor_name]
            statistics.record_event(INPUT)
            statistics.increment_counter(RECEIVED)
            if is_older_frame_dropped:
                statistics.increment_counter(SKIPPED)
        self.notify_worker()

    def notify_worker(self) -> None:
        """Wake the thread after a message, a transform or a calibration has arrived."""
        self._wakeup.set()

    def publish_aged_costmap(self) -> None:
        """Republish the costmap with no heartbeat, so that free cells expire without new frames."""
        if time.monotonic() - self._last_mapping_time < RECENT_MAPPING_WINDOW:
            return  # another sensor keeps the costmap up to date
        # The executor calls this, and must continue to publish diagnostics even if mapping hangs.
        if not self._mapper_lock.acquire(blocking=False):
            return
        try:
            stamp_ns, built_ns = self._last_costmap_times_ns
            aged_stamp_ns = stamp_ns + self._get_time_ns() - built_ns
            if costmap := self.pipeline.mapper.build_aged_costmap(aged_stamp_ns):
                messages = build_costmap_messages(costmap, include_heartbeat=False)
                self._publishers.publish_messages(messages)
        finally:
            self._mapper_lock.release()

    def stop_thread(self) -> None:
        """Request the thread to stop, and wait for it for up to JOIN_TIMEOUT."""
        self._stop_requested = True
        self.notify_worker()
        self._thread.join(JOIN_TIMEOUT)

    def _run_loop(self) -> None:
        while True:
            self._wakeup.clear()
            if self._stop_requested:
                break
            if result := self.scheduler.take_frame():
                self._process_frame(result)
                if result.costmap and not self._stop_requested:
                    self._schedule_terrain(result.costmap.header.stamp)
                continue
            timeout = self.scheduler.get_time_to_deadline()
            if self._is_terrain_due and timeout is None:  # no frame is queued
                self._is_terrain_due = False
                self._publish_terrain()
            else:
                self._wakeup.wait(timeout)
        self.pipeline.close()

    def _process_frame(self, result: FrameResult) -> None:
        """Run the next stage of `result`, and record its error if it fails."""
        if result.error:  # labelling failed, and the error has been recorded
            return
        statistics = self.statistics[result.stream.sensor_name]
        failure_counter = NOT_MAPPED if result.is_past_labeling else NOT_LABELED
        try:
            if result.is_past_labeling:
                self._map_frame(result, statistics)
            else:
                self._label_frame(result, statistics)
        except Exception as error:  # a failure on one frame must not stop the thread
            stage = self.current_stage.name if self.current_stage else "Processing"
            result.labeled_frame = None
            result.error = UnexpectedError(f"{stage} failed: {error!r}")
            self.log.log_error(result.stream, result.error, include_traceback=True)
        self.current_stage = None
        if result.error:
            self.errors[result.stream] = result.error
            statistics.increment_counter(failure_counter)
            self.log.log_error(result.stream, result.error)

    def _begin_stage(self, name: str, result: FrameResult) -> None:
        self.current_stage = RunningStage(name, result.stream, time.monotonic())

    def _label_frame(self, result: FrameResult, statistics: FrameStatistics) -> None:
        self._begin_stage("Inference", result)
        with statistics.time_stage("segmentation"):
            self.scheduler.label_frame(result)
        self._begin_stage("Publishing", result)
        with statistics.time_stage("mask publishing"):
            if not self._stop_requested:
                outputs = self._publishers.get_subscribed_outputs(result.stream)
                self._publishers.publish_messages(build_frame_messages(result, outputs))
        result.wait_start_ns = time.monotonic_ns()  # publishing is no part of the transform wait

    def _map_frame(self, result: FrameResult, statistics: FrameStatistics) -> None:
        """Update and publish the costmap, with a heartbeat if it is complete and on time."""
        wait_ns = time.monotonic_ns() - result.wait_start_ns
        statistics.record_duration("transform wait", wait_ns / NANOSECONDS)
        self._begin_stage("Mapping", result)
        with self._mapper_lock, statistics.time_stage("mapping"):
            self.scheduler.map_frame(result)
            if not (costmap := result.costmap):
                return
            now_ns = self._get_time_ns()
            self._last_costmap_times_ns = (costmap.header.stamp, now_ns)
            self._last_mapping_time = time.monotonic()
            latency = _compute_latency(result, now_ns)
            late_error = self._detect_late_frame(latency)
            if not self._stop_requested:
                is_trusted = not late_error and self.pipeline.allows_heartbeat(result.lost_streams)
                self._publishers.publish_messages(build_costmap_messages(costmap, is_trusted))
        statistics.record_duration("latency", latency)
        statistics.record_event(OUTPUT)
        self.last_mapped, self.errors[result.stream] = result, late_error
        if isinstance(labeled_image := result.labeled_frame, LabeledImage):
            for role in (NIR, DEPTH):
                stream = labeled_image.sensor.get_stream(role)
                # One missing depth image is no fault while an earlier one is still recent.
                is_fault = role == NIR or stream in result.lost_streams
                self.errors[stream] = labeled_image.missing_inputs.get(role) if is_fault else None

    def _schedule_terrain(self, stamp_ns: int) -> None:
        """Request a terrain message for the next idle time, at most once in each period."""
        has_subscriber = self._publishers.has_subscriber("terrain")
        if has_subscriber and self._terrain_limiter.select_message(stamp_ns):
            if self._is_terrain_due:  # the previous period had no idle time
                self._publish_terrain()
            self._is_terrain_due = True

    def _publish_terrain(self) -> None:
        """Publish the layers behind the last costmap. A failure is only logged."""
        if not (result := self.last_mapped):
            return
        self._begin_stage("Terrain publishing", result)
        try:
            with self.total_statistics.time_stage("terrain publishing"):
                with self._mapper_lock:
                    terrain = self.pipeline.mapper.build_terrain()
                if terrain and not self._stop_requested:
                    self._publishers.publish_messages([("terrain", build_terrain_message(terrain))])
        except Exception as error:  # the costmap does not depend on it, so the thread continues
            failure = UnexpectedError(f"Terrain publishing failed: {error!r}")
            self.log.log_error(result.stream, failure, include_traceback=True)
        self.current_stage = None

    def _detect_late_frame(self, latency: float) -> LateFrameError | None:
        if latency <= (timeout := self.pipeline.settings.heartbeat_timeout):
            return None
        return LateFrameError(
            f"The costmap is late: its frame is {latency:.2f} s old, over heartbeat_timeout "
            f"({timeout:g} s). Check the sensor's clock and delay, or use a smaller model or size."
        )


def _compute_latency(result: FrameResult, now_ns: int) -> float:
    """Return the frame's age (s): from its stamp or, if that is on another clock, its arrival."""
    is_same_clock = abs(now_ns - result.stamp_ns) < MAX_CLOCK_OFFSET * NANOSECONDS
    capture_ns = min(result.stamp_ns, result.received_ns) if is_same_clock else result.received_ns
    return (now_ns - capture_ns) / NANOSECONDS
