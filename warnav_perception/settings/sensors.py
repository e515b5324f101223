"""The parameters that describe one camera or LiDAR, and the streams that each one provides."""

import re
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import ClassVar, Literal, TypeVar

from pydantic import Field, model_validator

from warnav_perception.errors import ConfigError, Option
from warnav_perception.settings.fields import Config, Homography, InputSize

# The roles of streams. NIR and depth are auxiliary: their images are paired with a camera's.
CAMERA, LIDAR, NIR, DEPTH = "camera", "LiDAR", "NIR camera", "depth camera"
# The bundled model for each modality. `Settings.get_model_config` applies these.
DEFAULT_MODELS = {"rgb": "warnav-b0", "rgbn": "warnav-b0", "lidar": "warnav-lidar"}


@dataclass(frozen=True)
class Stream:
    """One input of a sensor: a LiDAR's clouds, or a camera's images, NIR or depth."""

    sensor_name: str
    is_named: bool
    """As in `SensorConfig`."""
    role: str
    topic: str

    def __str__(self) -> str:
        return f"{self.role} '{self.sensor_name}'" if self.is_named else self.role

    @property
    def is_auxiliary(self) -> bool:
        return self.role in (NIR, DEPTH)

    @property
    def message_prefix(self) -> str:
        """The start of a log or diagnostics message about this stream: "NAME: ", or ""."""
        return f"{self.sensor_name}: " if self.is_named else ""


class SensorParameters(Config):
    """The parameters of both cameras and LiDARs."""

    heartbeat_when_degraded: bool = False
    """Keep the heartbeat when a sensor, or depth, is lost and another sensor still works."""


class CameraParameters(Config):
    """The parameters of a camera."""

    image_topic: str = "/camera/image_raw"
    """The camera's images. A name that ends in /compressed means sensor_msgs/CompressedImage."""
    camera_info_topic: str = ""
    """The camera's intrinsics. Empty means camera_info in the image topic's namespace."""
    masks_topic: str = ""
    """L5 masks from another segmenter or a simulator, used instead of the camera and model."""
    nir_topic: str = ""
    """NIR images, for rgbn. Empty means that NIR is the fourth channel of the camera's images."""
    nir_homography: Homography = ""
    """The row-major 3 x 3 homography from NIR pixels to colour pixels. Empty for a shared lens."""
    depth_topic: str = ""
    """Depth images that are registered to the camera. They replace the flat-ground assumption."""
    depth_range: float = Field(default=12.0, ge=1, le=200)
    """The maximum range at which depth is used (m)."""
    pair_tolerance: float = Field(default=0.02, ge=0, le=1)
    """The maximum difference between the stamps of an image and of its NIR or depth (s)."""
    rectified: Literal["auto", "rectified", "raw"] = "auto"
    """Whether images are already undistorted. With auto, they are if the topic has 'rect'."""
    body_mask: str = ""
    """The camera's self mask: an image that is black on the robot's body and white elsewhere."""
    model: str = DEFAULT_MODELS["rgb"]
    """The camera's model: a bundled model's name, a model directory or a Hugging Face id."""
    size: InputSize = ""
    """The network's input as WIDTHxHEIGHT. Empty means the model's size, fitted to the camera."""
    camera_height: float = Field(default=0.0, ge=0, le=10)
    """Height of the camera above the ground (m). Above 0, it replaces the camera's extrinsics."""
    camera_pitch: float = Field(default=0.0, ge=-30, le=90)
    """The camera's pitch below the horizon (degrees). Used with camera_height."""
    camera_forward: float = Field(default=0.0, ge=-10, le=10)
    """The camera's offset ahead of the base frame (m). Used with camera_height."""
    camera_lateral: float = Field(default=0.0, ge=-10, le=10)
    """The camera's offset to the left of the base frame (m). Used with camera_height."""
    camera_yaw: float = Field(default=0.0, ge=-360, le=360)
    """The camera's heading (degrees): 90 is left, and 180 is rear. Used with camera_height."""
    camera_fov: float = Field(default=0.0, ge=0, le=150)
    """The horizontal field of view (degrees). Above 0, a pinhole model replaces camera_info."""


class LidarParameters(Config):
    """The parameters of a LiDAR."""

    points_topic: str = "/lidar/points"
    """The LiDAR's point clouds, for lidar and fused."""
    lidar_model: str = DEFAULT_MODELS["lidar"]
    """The LiDAR's model, in the same forms. With sensor lidar, a non-default model overrides it."""
    deskew: bool = True
    """Correct a cloud that has per-point times for motion. Turn it off if that is done upstream."""


class SensorConfig(SensorParameters):
    """The resolved parameters of one sensor."""

    role: ClassVar[str]
    name: str
    """An element of `cameras` or `lidars`; "camera" or "lidar" for the flat parameters' sensor."""
    is_named: bool
    """Whether `cameras` or `lidars` lists it, so that its parameters and outputs have a prefix."""

    @property
    @abstractmethod
    def topics(self) -> dict[str, str]:
        """The topic of each role in use, starting with the sensor's own `role`."""

    @property
    def streams(self) -> list[Stream]:
        return [self.get_stream(role) for role in self.topics]

    @property
    def stream(self) -> Stream:
        """The primary stream, whose frames are labelled."""
        return self.get_stream(self.role)

    def get_stream(self, role: str) -> Stream:
        return Stream(self.name, self.is_named, role, self.topics.get(role, ""))

    def qualify_parameter(self, parameter: str) -> str:
        """Return the name under which a user sets `parameter` for this sensor."""
        return f"{self.name}.{parameter}" if self.is_named else parameter


class CameraConfig(SensorConfig, CameraParameters):
    """One camera."""

    role = CAMERA
    sensor: Literal["rgb", "rgbn"] = "rgb"
    """The camera's modality. rgbn is a colour camera with NIR."""

    @model_validator(mode="after")
    def _check_consistency(self) -> "CameraConfig":
        height, *offsets = self.manual_extrinsics
        if any(offsets) and not height:
            raise ValueError(
                "camera_pitch, camera_forward, camera_lateral and camera_yaw take effect only with "
                f"{self.qualify_parameter('camera_height')}"
            )
        if self.masks_topic and self.sensor == "rgbn":
            raise ValueError(
                f"{self.qualify_parameter('masks_topic')} replaces the camera and its model, so "
                "sensor cannot be rgbn"
            )
        return self

    @property
    def topics(self) -> dict[str, str]:
        auxiliary = {NIR: self.nir_topic if self.sensor == "rgbn" else "", DEPTH: self.depth_topic}
        return {CAMERA: self.frame_topic} | {
            role: topic for role, topic in auxiliary.items() if topic
        }

    @property
    def manual_extrinsics(self) -> tuple[float, float, float, float, float]:
        """The height, forward and left offsets (m), pitch and yaw (degrees)."""
        position = self.camera_height, self.camera_forward, self.camera_lateral
        return (*position, self.camera_pitch, self.camera_yaw % 360)

    @property
    def homography(self) -> list[float]:
        """The nine values of `nir_homography`, or an empty list."""
        return [float(token) for token in self.nir_homography.split()]

    @property
    def frame_topic(self) -> str:
        """The topic of the camera's frames: `masks_topic` if it is set, else `image_topic`."""
        return self.masks_topic or self.image_topic

    @property
    def calibration_topic(self) -> str:
        return self.camera_info_topic or derive_camera_info_topic(self.frame_topic)

    @property
    def images_are_rectified(self) -> bool:
        if self.rectified == "auto":
            return is_rectified(self.frame_topic)
        return self.rectified == "rectified"


class LidarConfig(SensorConfig, LidarParameters):
    """One LiDAR."""

    role = LIDAR

    @property
    def topics(self) -> dict[str, str]:
        return {LIDAR: self.points_topic}


Sensor = TypeVar("Sensor", bound=SensorConfig)


def select_sensor_config(sensors: Sequence[Sensor], name: str, noun: str) -> Sensor:
    """Return the element of `sensors` with `name` or, if that is empty, the only element."""
    matches = [sensor for sensor in sensors if name in ("", sensor.name)]
    if not sensors:
        raise ConfigError(f"The settings have no {noun}. Set sensor, cameras or lidars.")
    if len(matches) != 1:
        problem = f"There is no {noun} named '{name}'" if name else f"There are several {noun}s"
        names = ", ".join(sensor.name for sensor in sensors)
        raise ConfigError(f"{problem}. Set ", Option("sensor_name"), f" to one of: {names}.")
    return matches[0]


def describe_streams(sensors: Sequence[SensorConfig]) -> list[str]:
    """Return "<stream> <topic>" for each stream of `sensors`, for log messages."""
    descriptions = []
    for sensor in sensors:
        for stream in sensor.streams:
            is_masks = isinstance(sensor, CameraConfig) and stream.topic == sensor.masks_topic
            descriptions.append(
                f"{replace(stream, role='masks') if is_masks else stream} {stream.topic}"
            )
    return descriptions


def check_distinct_extrinsics(cameras: Sequence[CameraConfig]) -> None:
    """Raise ValueError if two cameras have the same manual extrinsics, as inherited ones are."""
    for first, second in combinations(cameras, 2):
        if first.camera_height and first.manual_extrinsics == second.manual_extrinsics:
            raise ValueError(
                f"The cameras '{first.name}' and '{second.name}' have the same pose, so one of "
                f"them would be mapped in the wrong direction. Set {second.name}.camera_yaw or "
                f"{second.name}.camera_lateral, or set {second.name}.camera_height to 0 to use its "
                "transform"
            )


def check_distinct_topics(sensors: Sequence[CameraConfig | LidarConfig]) -> None:
    """Raise ConfigError if two sensors read one topic, or derive the same camera_info topic."""
    readers: dict[str, SensorConfig] = {}
    for sensor in sensors:
        topics = [*sensor.topics.values()]
        if isinstance(sensor, CameraConfig) and not sensor.camera_fov:
            topics.append(sensor.calibration_topic)
        for topic in topics:
            reader = readers.setdefault(topic.lstrip("/").removesuffix("/compressed"), sensor)
            if reader is not sensor:
                raise ConfigError(
                    f"The {reader.stream} and the {sensor.stream} both read {topic}. Set each "
                    "sensor's topics in its own section, including camera_info_topic if two "
                    "cameras share a namespace."
                )


def is_rectified(topic: str) -> bool:
    """Return whether the name `topic` has "rect" or "rectified" as a word."""
    return bool(re.search(r"(^|[/_])rect(ified)?($|[/_])", topic))


def derive_camera_info_topic(image_topic: str) -> str:
    """Return the calibration topic that image_transport pairs with an image topic."""
    namespace, slash, _ = image_topic.removesuffix("/compressed").rpartition("/")
    return f"{namespace}{slash}camera_info"
