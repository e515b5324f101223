"""The lifecycle node: subscribes to the sensors, runs the worker, and publishes diagnostics."""

import logging
import threading
import time
from functools import partial
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from lifecycle_msgs.srv import ChangeState
from nav_msgs.msg import Odometry
from rclpy.clock import Clock, ClockType
from rclpy.lifecycle import LifecycleNode, LifecycleState, TransitionCallbackReturn
from sensor_msgs.msg import CameraInfo, CompressedImage, Image, PointCloud2
from tf2_msgs.msg import TFMessage

from warnav_perception.errors import WarnavError
from warnav_perception.messages import Message
from warnav_perception.outputs import list_output_topics
from warnav_perception.parameter_file import NODE_NAME
from warnav_perception.pipeline import Pipeline
from warnav_perception.ros.diagnostics import (
    build_statuses,
    build_unconfigured_status,
    get_node_level,
)
from warnav_perception.ros.faults import FaultDetector
from warnav_perception.ros.parameters import declare_settings, read_settings
from warnav_perception.ros.publishers import Publishers
from warnav_perception.ros.statistics import CALIBRATION
from warnav_perception.ros.subscriptions import MatchedSubscription
from warnav_perception.ros.worker import Worker
from warnav_perception.settings import LIDAR, Settings, Stream, check_distinct_topics

log = logging.getLogger(__name__)

TIMER_PERIOD, DIAGNOSTICS_PERIOD = 0.1, 0.5  # s
TF_QUEUE_DEPTH, AUXILIARY_QUEUE_DEPTH = 100, 4  # messages


class NavigabilityNode(LifecycleNode):  # type: ignore[misc]
    """Loads the model and subscribes on configure, and processes frames only while active."""

    def __init__(self, model_loading: threading.Event) -> None:
        """The node keeps `model_loading` set while it loads a model."""
        super().__init__(
            NODE_NAME,
            allow_undeclared_parameters=True,
            automatically_declare_parameters_from_overrides=True,
        )
        self._model_loading = model_loading
        self._worker: Worker | None = None
        self._inputs: list[MatchedSubscription] = []
        self._fault_detector: FaultDetector | None = None  # None unless the node is active
        self._last_report_time = 0.0
        self._last_causes: set[tuple[Stream, type[WarnavError]]] | None = None
        declare_settings(self, is_locked=lambda: self._worker is not None)
        self._outputs = Publishers(self)
        self._outputs.update_topics(list_output_topics(read_settings(self)))
        self._diagnostics = self.create_publisher(DiagnosticArray, "/diagnostics", 10)
        # The steady clock keeps the diagnostics running while a simulation is paused.
        steady_clock = Clock(clock_type=ClockType.STEADY_TIME)
        self.create_timer(TIMER_PERIOD, self._on_timer, clock=steady_clock)

    def on_configure(self, state: LifecycleState) -> TransitionCallbackReturn:
        try:
            settings = read_settings(self)
            check_distinct_topics(settings.sensor_configs)
            self._outputs.update_topics(list_output_topics(settings))
            # Subscribe first, so that a message published only once is queued during model loading.
            self._subscribe_inputs(settings)
            self._model_loading.set()
            try:
                pipeline = Pipeline(settings)
            finally:
                self._model_loading.clear()
            self._worker = Worker(pipeline, self._outputs, self._get_time_ns)
        except Exception as error:  # rclpy would discard the exception without logging it
            log.error("%s", error, exc_info=not isinstance(error, WarnavError))
            self.release_resources()
            return TransitionCallbackReturn.FAILURE
        return TransitionCallbackReturn.SUCCESS

    def on_activate(self, state: LifecycleState) -> TransitionCallbackReturn:
        if self._worker:
            self._fault_detector = FaultDetector(self, self._worker)
            streams = self._worker.pipeline.settings.streams
            topics = (self.resolve_topic_name(stream.topic) for stream in streams)
            log.info("Active, on %s.", " and ".join(topics))
        return super().on_activate(state)

    def on_deactivate(self, state: LifecycleState) -> TransitionCallbackReturn:
        self._fault_detector = None
        return super().on_deactivate(state)

    def on_cleanup(self, state: LifecycleState) -> TransitionCallbackReturn:
        self.release_resources()
        return TransitionCallbackReturn.SUCCESS

    on_shutdown = on_error = on_cleanup

    def release_resources(self) -> None:
        """Destroy the subscriptions and stop the worker. It is safe to call this repeatedly."""
        self._fault_detector = None
        while self._inputs:
            self._inputs.pop().close()
        if self._worker:
            self._worker.stop_thread()
            self._worker = None

    def _LifecycleNodeMixin__on_change_state(  # noqa: N802
        self, request: ChangeState.Request, response: ChangeState.Response
    ) -> ChangeState.Response:
        """Reject an invalid transition request, on which rclpy would terminate the node."""
        try:
            return super()._LifecycleNodeMixin__on_change_state(request, response)
        except RuntimeError as error:
            log.warning("A lifecycle transition was rejected: %s", error)
            return ChangeState.Response(success=False)

    def _subscribe_inputs(self, settings: Settings) -> None:
        def add_subscription(*arguments: Any) -> None:
            self._inputs.append(MatchedSubscription(self, *arguments))

        for stream in settings.streams:
            topic = self.resolve_topic_name(stream.topic)
            is_compressed = topic.endswith(("/compressed", "/compressedDepth"))
            image_class = CompressedImage if is_compressed else Image
            message_class = PointCloud2 if stream.role == LIDAR else image_class
            depth = AUXILIARY_QUEUE_DEPTH if stream.is_auxiliary else 1
            add_subscription(message_class, stream.topic, partial(self._on_frame, stream), depth)
        for camera in settings.camera_configs:
            on_calibration = partial(self._on_calibration, camera.name)
            add_subscription(CameraInfo, camera.calibration_topic, on_calibration)
        if settings.odometry_topic:
            add_subscription(Odometry, settings.odometry_topic, self._on_odometry, TF_QUEUE_DEPTH)
        on_dynamic = partial(self._on_transforms, False)
        add_subscription(TFMessage, settings.tf_topic, on_dynamic, TF_QUEUE_DEPTH)
        # An old bag is played with volatile durability, while other nodes latch /tf_static.
        for latched in (True, False):
            on_static = partial(self._on_transforms, True)
            add_subscription(
                TFMessage, settings.tf_static_topic, on_static, TF_QUEUE_DEPTH, latched
            )

    def _get_time_ns(self) -> int:
        return int(self.get_clock().now().nanoseconds)

    def _on_frame(self, stream: Stream, message: Message) -> None:
        if self._worker and self._fault_detector:
            self._fault_detector.record_arrival(stream)
            self._worker.submit_message(stream, message)

    def _on_calibration(self, camera_name: str, message: Message) -> None:
        if self._worker:
            self._worker.scheduler.rig.camera_infos[camera_name] = message
            # Count only while active, like frames, or images would appear lost after activation.
            if self._fault_detector:
                self._worker.statistics[camera_name].record_event(CALIBRATION)
            self._worker.notify_worker()

    def _on_transforms(self, is_static: bool, message: Message) -> None:
        if self._worker:
            transforms = self._worker.scheduler.rig.transforms
            transforms.add_message(message, is_static, self._get_time_ns())
            self._worker.notify_worker()

    def _on_odometry(self, message: Message) -> None:
        if self._worker:
            self._worker.scheduler.rig.add_odometry(message, self._get_time_ns())
            self._worker.notify_worker()

    def _on_timer(self) -> None:
        """Update the subscriptions' QoS, publish diagnostics, and age the costmap on an error."""
        for subscription in self._inputs:
            subscription.update_qos()
        worker, now = self._worker, time.monotonic()
        faults = self._fault_detector.find_faults() if self._fault_detector else None
        causes = None if faults is None else {(stream, type(error)) for stream, error in faults}
        is_report_due = now - self._last_report_time >= DIAGNOSTICS_PERIOD
        if is_report_due or causes != self._last_causes:
            statuses = (
                build_statuses(self, worker, faults)
                if worker
                else [build_unconfigured_status(self)]
            )
            report = DiagnosticArray(status=statuses)
            report.header.stamp = self.get_clock().now().to_msg()
            self._diagnostics.publish(report)
            self._last_report_time, self._last_causes = now, causes
        if worker and faults:
            for fault in faults:
                worker.log.log_error(*fault)
            if is_report_due and get_node_level(worker, faults) == DiagnosticStatus.ERROR:
                worker.publish_aged_costmap()
