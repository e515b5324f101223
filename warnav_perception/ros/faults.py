"""Finds the current faults of each stream of an active node."""

import time
from typing import NamedTuple

from rclpy.node import Node

from warnav_perception.errors import (
    ImageLossError,
    MissingFrameError,
    SelfReturnError,
    SilentSensorError,
    StageTimeoutError,
    StampOffsetError,
    WarnavError,
)
from warnav_perception.ros.statistics import CALIBRATION, INPUT
from warnav_perception.ros.worker import Worker
from warnav_perception.settings import CAMERA, NIR, Stream

MAX_SUGGESTED_TOPICS = 5


class Fault(NamedTuple):
    stream: Stream
    error: WarnavError

    @property
    def is_stream_lost(self) -> bool:
        """Whether the costmap lacks a required stream, as opposed to only meriting a warning."""
        is_warning = isinstance(self.error, ImageLossError | SelfReturnError)
        return self.stream.role != NIR and not is_warning


class FaultDetector:
    """Combines the worker's errors with the timeouts that only the executor can observe."""

    def __init__(self, node: Node, worker: Worker) -> None:
        """Create this when the node is activated, which starts the sensors' timeouts."""
        self._node, self._worker = node, worker
        self._timeout = worker.pipeline.settings.heartbeat_timeout
        self._topics = {
            sensor.stream: node.resolve_topic_name(sensor.stream.topic) for sensor in worker.sensors
        }
        self._arrival_times = dict.fromkeys(self._topics, time.monotonic())
        worker.errors = {
            stream: MissingFrameError(f"Waiting for a frame on {topic}.")
            for stream, topic in self._topics.items()
        }

    def record_arrival(self, stream: Stream) -> None:
        if not stream.is_auxiliary:
            self._arrival_times[stream] = time.monotonic()

    def find_faults(self) -> list[Fault]:
        """Return the most specific error of each faulty stream, and then the warnings."""
        worker, now = self._worker, time.monotonic()
        errors = {stream: error for stream, error in worker.errors.copy().items() if error}
        # These frames' heartbeats have already timed out, so their causes are reported now.
        errors |= worker.scheduler.get_pose_errors(self._timeout)
        for stream, arrival_time in self._arrival_times.items():
            if now - arrival_time > self._timeout:
                errors[stream] = self._create_silence_error(stream, now - arrival_time)
        if (stage := worker.current_stage) and (elapsed := now - stage.start_time) > self._timeout:
            is_building = any(network.is_preparing for network in worker.pipeline.labelers.networks)
            errors[stage.stream] = StageTimeoutError(
                "The model is being built for images of this shape."
                if is_building
                else f"{stage.name} hangs: {elapsed:.1f} s on one frame."
            )
        if last_mapped := worker.last_mapped:
            faulty_sensors = {stream.sensor_name for stream in errors if stream.role != NIR}
            for stream in last_mapped.lost_streams:
                if stream.sensor_name not in faulty_sensors:
                    errors[stream] = self._create_offset_error(stream, last_mapped.stream)
        self_return_errors = worker.scheduler.self_return_errors.copy()
        faults = [Fault(*item) for item in (*errors.items(), *self_return_errors.items())]
        return faults + self._find_image_loss()

    def _create_silence_error(self, stream: Stream, duration: float) -> SilentSensorError:
        topic = self._topics[stream]
        message = f"The {stream.role} is silent: no frame on {topic} for {duration:.1f} s."
        if not self._node.count_publishers(topic):
            message += f" Nothing publishes it.{self._suggest_topics(stream)}"
        return SilentSensorError(message)

    def _create_offset_error(self, stream: Stream, reference: Stream) -> StampOffsetError:
        return StampOffsetError(
            f"The sensors' stamps are over heartbeat_timeout ({self._timeout:g} s) apart, in the "
            f"last mapped frames of the {stream} and of the {reference}. Check that both keep "
            "publishing, are on one clock, and are processed that often."
        )

    def _find_image_loss(self) -> list[Fault]:
        advice = (
            "Most images are lost on the way, though camera_info arrives. Give the camera's "
            "process the DDS profile config/fastdds.xml, or use compressed images."
        )
        faults = []
        for stream, topic in self._topics.items():
            statistics = self._worker.statistics[stream.sensor_name]
            is_losing = statistics.get_rate(CALIBRATION) > 2 * statistics.get_rate(INPUT) + 1
            if is_losing and self._node.count_publishers(topic):
                faults.append(Fault(stream, ImageLossError(advice)))
        return faults

    def _suggest_topics(self, stream: Stream) -> str:
        """Return a sentence that lists unused topics of the stream's message type, or ""."""
        node, type_suffix = self._node, "Image" if stream.role == CAMERA else "PointCloud2"
        matches = [
            topic
            for topic, message_types in node.get_topic_names_and_types()
            if message_types[0].endswith(type_suffix)
            and node.count_publishers(topic)
            and topic not in self._topics.values()
            and not topic.startswith(f"{node.get_fully_qualified_name()}/")
        ]
        return f" There is {', '.join(sorted(matches)[:MAX_SUGGESTED_TOPICS])}." if matches else ""
