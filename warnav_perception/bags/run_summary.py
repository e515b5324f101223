"""The counts and warnings that `warnav run` reports."""

from collections import Counter
from collections.abc import Iterable
from typing import TypeAlias

from warnav_perception.messages import NANOSECONDS
from warnav_perception.pipeline import LabeledImage
from warnav_perception.scheduler import FrameResult
from warnav_perception.settings import CAMERA, LIDAR, Settings, Stream

# What the summary calls the input and the output of each role.
INPUT_NOUNS = {CAMERA: "frame", LIDAR: "scan"}
OUTPUT_NOUNS = {CAMERA: "mask", LIDAR: "labelled cloud"}
# What groups warnings: a lost stream, or a missing input or output with the class of its error.
Cause: TypeAlias = Stream | tuple[str, type]


class RunStatistics:
    """Counts a run's frames, outputs and warnings. `str()` gives the summary."""

    def __init__(self, settings: Settings) -> None:
        self._streams = [sensor.stream for sensor in settings.sensor_configs]
        self._has_named_sensors = settings.has_named_sensors
        self._startup_ns = settings.heartbeat_timeout * NANOSECONDS
        self.frame_counts: Counter[Stream] = Counter()
        self.labeled_counts: Counter[Stream] = Counter()
        self._costmap_counts: Counter[Stream] = Counter()
        self._first_costmap_ns: int | None = None
        self._warning_counts: Counter[tuple[Stream, Cause]] = Counter()
        self._first_warnings: dict[tuple[Stream, Cause], str] = {}
        self.sensor_warnings: list[str] = []
        """The warnings that are not counted by frame."""

    def add_result(self, result: FrameResult) -> None:
        stream, labeled_frame = result.stream, result.labeled_frame
        missing = labeled_frame.missing_inputs if isinstance(labeled_frame, LabeledImage) else {}
        for role, error in missing.items():
            self._add_warning(stream, (role, type(error)), f"were without the {role}. {error}")
        if result.error:
            output = "costmap" if labeled_frame else OUTPUT_NOUNS[stream.role]
            cause = (output, type(result.error))
            self._add_warning(stream, cause, f"gave no {output}. {result.error}")
        elif self._first_costmap_ns is None:
            self._first_costmap_ns = result.stamp_ns
        for lost in result.lost_streams:
            is_reported = lost.sensor_name == stream.sensor_name and lost.role in missing
            if not (is_reported or self._is_starting(lost, result.stamp_ns)):
                self._add_warning(stream, lost, f"gave a costmap without the {lost}.")
        self.frame_counts[stream] += 1
        self.labeled_counts[stream] += labeled_frame is not None
        self._costmap_counts[stream] += not result.error

    @property
    def warnings(self) -> list[str]:
        """One line per sensor and cause, the most frequent first, and then `sensor_warnings`."""
        return [
            f"{stream.message_prefix}{count} of {self.frame_counts[stream]} "
            f"{INPUT_NOUNS[stream.role]}s {self._first_warnings[stream, cause]}"
            for (stream, cause), count in self._warning_counts.most_common()
        ] + self.sensor_warnings

    def __str__(self) -> str:
        """Return the totals, followed by a line for each sensor if they are named."""
        sensor_lines = (
            f"  {stream.sensor_name}: {self._format_counts([stream])}"
            for stream in self._streams
            if self._has_named_sensors
        )
        return "\n".join([self._format_counts(self._streams), *sensor_lines])

    def _add_warning(self, stream: Stream, cause: Cause, text: str) -> None:
        self._warning_counts[stream, cause] += 1
        self._first_warnings.setdefault((stream, cause), text)

    def _is_starting(self, lost: Stream, stamp_ns: int) -> bool:
        """Return whether the sensor of `lost` only has not had its first frame mapped yet."""
        sensor_stream = next(
            stream for stream in self._streams if stream.sensor_name == lost.sensor_name
        )
        is_early = abs(stamp_ns - (self._first_costmap_ns or 0)) <= self._startup_ns
        return is_early and not self._costmap_counts[sensor_stream]

    def _format_counts(self, streams: Iterable[Stream]) -> str:
        input_counts: Counter[str] = Counter()
        output_counts: Counter[str] = Counter()
        costmap_count = 0
        for stream in streams:
            input_counts[INPUT_NOUNS[stream.role]] += self.frame_counts[stream]
            output_counts[OUTPUT_NOUNS[stream.role]] += self.labeled_counts[stream]
            costmap_count += self._costmap_counts[stream]
        inputs = " and ".join(f"{count} {noun}s" for noun, count in input_counts.items())
        outputs = ", ".join(f"{count} {noun}s" for noun, count in output_counts.items())
        return f"{inputs} gave {outputs} and {costmap_count} costmaps."
