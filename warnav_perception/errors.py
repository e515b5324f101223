"""The errors that users can correct. Each message names the cause and the fix.

Code identifies an error by its class, never by its text. Logs and summaries report a repeated
error once for each class and sensor, so each cause that can recur on every frame has its own class.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

Error = TypeVar("Error", bound="WarnavError")


@dataclass(frozen=True)
class Option:
    """A reference, in an error or log message, to an argument or a setting of the caller's.

    `name` is its name in Python. The command line prints the corresponding flag instead.
    """

    name: str
    value: str = ""

    def __str__(self) -> str:
        return f"{self.name}={self.value}" if self.value else self.name


class WarnavError(Exception):
    """The base class. The arguments are the consecutive parts of the message: text and Options."""

    def __str__(self) -> str:
        return self.format_message(str)

    def format_message(self, format_option: Callable[[Option], str]) -> str:
        """Return the message, with each Option converted to text by `format_option`."""
        parts = (format_option(part) if isinstance(part, Option) else part for part in self.args)
        return "".join(map(str, parts))

    def drop_traceback(self: Error) -> Error:
        """Prepare this error for storing: a traceback would keep its frames' arrays in memory."""
        self.__traceback__ = self.__cause__ = self.__context__ = None
        return self

    def add_prefix(self: Error, prefix: str) -> Error:
        """Return an error of the same class whose message starts with `prefix`."""
        return type(self)(prefix, *self.args)

    def replace_option(self: Error, old: Option, new: Option) -> Error:
        """Return an error of the same class whose message refers to `new` instead of `old`."""
        return type(self)(*(new if part == old else part for part in self.args))


# Errors that prevent a command or the node from starting or finishing.


class ConfigError(WarnavError):
    """A parameter, a parameter file or an argument is invalid."""


class DependencyError(WarnavError):
    """A library or a bundled file is missing or broken."""


class OutputError(WarnavError):
    """An output cannot be written, or would replace a file that must be kept."""


class UnreadableFileError(WarnavError):
    """The operating system cannot read an input file."""


class BagError(WarnavError):
    """A bag is missing or unreadable, or contains no usable frame."""


class TopicError(WarnavError):
    """A bag lacks a required topic, or has several candidates for it."""


class DatasetError(WarnavError):
    """The files of a dataset are missing, ambiguous or malformed."""


class LabelError(WarnavError):
    """A class, a class id or a class table does not match a label set."""


class EvaluationError(WarnavError):
    """Predictions cannot be scored or compared, or their metrics fail a threshold."""


class ModelError(WarnavError):
    """A model is missing or malformed, or does not suit the sensor."""


class BackendError(WarnavError):
    """An inference backend cannot start, or fails its verification."""


# Errors in the data of one frame.


class InvalidDataError(WarnavError):
    """A message, a file or an array is malformed."""


class UnsupportedEncodingError(InvalidDataError):
    """The encoding, the file format or the point fields are not supported for this input."""


class TruncatedDataError(InvalidDataError):
    """The data is shorter than its header declares."""


class InputSizeError(InvalidDataError):
    """An image or a cloud has an impossible size, or exceeds a size limit."""


class RegistrationError(WarnavError):
    """A NIR image, a depth image or a self mask is not aligned with the camera's image."""


class InferenceError(WarnavError):
    """The network failed on one frame."""


# Faults of a sensor.


class BlindSensorError(WarnavError):
    """An image has no contrast, or a scan has almost no returns."""


class BlackImageError(BlindSensorError):
    """An image is uniformly dark."""


class WhiteImageError(BlindSensorError):
    """An image is uniformly saturated."""


class FrozenSensorError(WarnavError):
    """The data did not change although the robot moved."""


class MissingFrameError(WarnavError):
    """A stream has no frame where one is required."""


class StaleFrameError(WarnavError):
    """A frame's stamp is not after that of the sensor's previous frame."""


# Errors in the calibration or the transforms, which prevent mapping but not labelling.


class CalibrationError(WarnavError):
    """A camera's intrinsics are invalid or unsupported."""


class MissingCalibrationError(CalibrationError):
    """A camera has no intrinsics."""


class CalibrationSizeError(CalibrationError):
    """A camera's intrinsics are for images of another aspect ratio."""


class TransformError(WarnavError):
    """The history of a transform does not cover a stamp."""


class TransformPendingError(TransformError):
    """The stamp is after the latest transform, so the lookup may succeed if it is retried."""


class MissingTransformError(TransformError):
    """Two frames are not connected."""


class MissingExtrinsicsError(MissingTransformError):
    """The pose of a sensor on the robot is unknown."""


class MissingOdometryError(MissingTransformError):
    """The pose of the robot in the fixed frame is unknown."""


class ImplausiblePoseError(WarnavError):
    """A sensor's extrinsics or the robot's pose cannot be correct for a ground vehicle."""


class SensorFrameError(ImplausiblePoseError):
    """The data is not in a camera's optical frame, or not in a LiDAR's own frame."""


# Faults that only the node detects.


class SilentSensorError(WarnavError):
    """No frame of a sensor has arrived within `heartbeat_timeout`."""


class SelfReturnError(WarnavError):
    """LiDAR returns move with the vehicle. This is only reported: the frames are still mapped."""


class ImageLossError(WarnavError):
    """The middleware delivers far fewer images than camera_info messages."""


class LateFrameError(WarnavError):
    """A frame was older than `heartbeat_timeout` when its costmap was ready."""


class StampOffsetError(WarnavError):
    """A working sensor's stamps are more than `heartbeat_timeout` from another sensor's."""


class StageTimeoutError(WarnavError):
    """A stage has been processing one frame for longer than `heartbeat_timeout`."""


class UnexpectedError(WarnavError):
    """A stage raised an exception that is not a WarnavError."""
