"""`Settings`: the node's parameters, from which the config of each stage and sensor is derived."""

from collections.abc import Mapping
from typing import Any, Literal, TypeVar

from pydantic import ConfigDict, Field, ValidationError, model_validator

from warnav_perception.errors import ConfigError
from warnav_perception.parameter_file import flatten_parameters, is_node_parameter
from warnav_perception.settings.fields import Config, SensorNames
from warnav_perception.settings.sensors import (
    DEFAULT_MODELS,
    CameraConfig,
    CameraParameters,
    LidarConfig,
    LidarParameters,
    Sensor,
    SensorParameters,
    Stream,
    check_distinct_extrinsics,
    select_sensor_config,
)
from warnav_perception.settings.stages import (
    BackendConfig,
    CostConfig,
    FrameConfig,
    GridConfig,
    MapConfig,
    MemoryConfig,
    ModelConfig,
    ProjectionConfig,
    TimeoutConfig,
    VehicleConfig,
)
from warnav_perception.settings.validation import (
    describe_unknown_parameter,
    format_validation_error,
)

StageConfig = TypeVar("StageConfig", bound=Config)


class NodeParameters(Config):
    """The parameters that start the node, select its sensors and limit its outputs."""

    autostart: bool = True
    """Configure and activate the node at start-up. Turn it off under a lifecycle manager."""
    sensor: Literal["rgb", "rgbn", "lidar", "fused"] = "rgb"
    """The costmap's input. rgbn is a colour camera with NIR; fused is a camera with a LiDAR."""
    cameras: SensorNames = ()
    """The names of the cameras, such as [front, rear]. Each has a section of its own parameters."""
    lidars: SensorNames = ()
    """The names of the LiDARs, such as [top]. Each has a section of its own parameters."""
    terrain_rate: float = Field(default=1.0, ge=0.01, le=100)
    """The maximum rate of the terrain topic (Hz). Each message has 24 bytes for each cell."""


# Pydantic collects the fields of the last base first, and the docs list them in that order.
class Settings(
    SensorParameters,
    TimeoutConfig,
    MemoryConfig,
    CostConfig,
    ProjectionConfig,
    GridConfig,
    FrameConfig,
    BackendConfig,
    VehicleConfig,
    LidarParameters,
    CameraParameters,
    NodeParameters,
):
    """The validated, immutable configuration of the node, the offline tools and the library.

    The fields are the flat parameters. Each name in `cameras` or `lidars` may also be given a
    section, as `front={"image_topic": ...}` or as the key `front.image_topic`, which overrides
    the flat parameters for that sensor.
    """

    model_config = ConfigDict(extra="allow")  # the sections, which `_check_sections` validates

    @model_validator(mode="before")
    @classmethod
    def _group_sections(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """Merge the keys "NAME.PARAMETER" into one dictionary for each NAME."""
        grouped = {name: values[name] for name in cls.model_fields if name in values}
        other_values = {key: value for key, value in values.items() if key not in grouped}
        for key, value in flatten_parameters(other_values).items():
            name, dot, parameter = key.partition(".")
            if dot and name not in cls.model_fields and isinstance(grouped.get(name) or {}, dict):
                grouped[name] = (grouped.get(name) or {}) | {parameter: value}
            elif not (value is None and key in grouped):
                grouped[key] = value
        return grouped

    @model_validator(mode="after")
    def _check_sections(self) -> "Settings":
        names = [*self.cameras, *self.lidars]
        for name in names:
            if is_reserved_name(name):
                raise ValueError(f"A sensor cannot be named '{name}', which is a parameter")
        for name, section in (self.model_extra or {}).items():
            if name in names and not isinstance(section, dict | None):
                raise ValueError(f"The section '{name}' must hold parameters, not {section!r}")
            if name not in names and isinstance(section, dict):
                raise ValueError(
                    f"There is no parameter '{name}.{next(iter(section))}', because neither "
                    f"cameras nor lidars lists '{name}'. They list: {', '.join(names) or 'nothing'}"
                )
            if name not in names:
                raise ValueError(describe_unknown_parameter(name, Settings.model_fields))
        return self

    @model_validator(mode="after")
    def _check_sensors(self) -> "Settings":
        if not self.cameras and self.depth_topic and self.sensor in ("lidar", "fused"):
            raise ValueError(
                f"depth_topic is for rgb and rgbn; with sensor {self.sensor}, the LiDAR measures "
                "the ground"
            )
        if not self.cameras and self.masks_topic and self.sensor in ("lidar", "rgbn"):
            raise ValueError(
                f"masks_topic replaces the camera, so sensor must be rgb or fused, "
                f"not {self.sensor}"
            )
        sensors = self.sensor_configs
        for index, sensor in enumerate(sensors):
            if any(other.name == sensor.name for other in sensors[:index]):
                raise ValueError(f"Two sensors are named '{sensor.name}'. Rename one")
            if not sensor.stream.topic:
                subject = f"The {sensor.stream}" if sensor.is_named else f"sensor {self.sensor}"
                topic = "an image_topic" if isinstance(sensor, CameraConfig) else "a points_topic"
                raise ValueError(f"{subject} needs {topic}")
        check_distinct_extrinsics(self.camera_configs)
        return self

    @property
    def has_named_sensors(self) -> bool:
        return bool(self.cameras or self.lidars)

    @property
    def camera_configs(self) -> list[CameraConfig]:
        """The cameras in use: those in `cameras`, or else the flat one if `sensor` includes it."""
        has_flat_camera = self.sensor != "lidar" and not (self.sensor == "rgb" and self.lidars)
        names = self.cameras or [""] * has_flat_camera
        return [self._build_sensor_config(CameraConfig, name) for name in names]

    @property
    def lidar_configs(self) -> list[LidarConfig]:
        """The LiDARs in use: those in `lidars`, or else the flat one if `sensor` includes it."""
        names = self.lidars or [""] * (self.sensor in ("lidar", "fused"))
        return [self._build_sensor_config(LidarConfig, name) for name in names]

    @property
    def sensor_configs(self) -> list[CameraConfig | LidarConfig]:
        return [*self.camera_configs, *self.lidar_configs]

    @property
    def streams(self) -> list[Stream]:
        """The streams of all sensors in use."""
        return [stream for sensor in self.sensor_configs for stream in sensor.streams]

    @property
    def map_config(self) -> MapConfig:
        return MapConfig(
            self.extract_config(FrameConfig),
            self.extract_config(GridConfig),
            self.extract_config(VehicleConfig),
            self.extract_config(ProjectionConfig),
            self.extract_config(CostConfig),
            self.extract_config(MemoryConfig),
            self.heartbeat_timeout,
            bool(self.lidar_configs),
        )

    def extract_config(self, config_class: type[StageConfig]) -> StageConfig:
        """Return the config of one stage, with the values of the parameters of the same names."""
        return config_class(**{name: getattr(self, name) for name in config_class.model_fields})

    def get_model_config(self, sensor: CameraConfig | LidarConfig) -> ModelConfig:
        """Return the network of `sensor`. No other code selects a model's name."""
        backend, default_name = (
            self.extract_config(BackendConfig).model_dump(),
            DEFAULT_MODELS["rgb"],
        )
        if isinstance(sensor, CameraConfig):
            name = DEFAULT_MODELS[sensor.sensor] if sensor.model == default_name else sensor.model
            return ModelConfig(name=name, modality=sensor.sensor, size=sensor.size, **backend)
        is_overridden = (
            self.sensor == "lidar"
            and not self.cameras
            and self.model != default_name
            and "lidar_model" not in self._get_section(sensor.name)
        )
        name = self.model if is_overridden else sensor.lidar_model
        return ModelConfig(name=name, modality="lidar", **backend)

    def get_camera(self, name: str = "") -> CameraConfig:
        """Return the camera `name` or, without one, the only camera, even if `sensor` omits it."""
        cameras = self.camera_configs or [self._build_sensor_config(CameraConfig, "")]
        return select_sensor_config(cameras, name, "camera")

    def get_lidar(self, name: str = "") -> LidarConfig:
        """Return the LiDAR `name` or, without one, the only LiDAR, even if `sensor` omits it."""
        lidars = self.lidar_configs or [self._build_sensor_config(LidarConfig, "")]
        return select_sensor_config(lidars, name, "LiDAR")

    def get_sensor(self, name: str = "") -> CameraConfig | LidarConfig:
        """Return the sensor `name` or, without one, the only camera, or else the only LiDAR."""
        if name:
            return select_sensor_config(self.sensor_configs, name, "sensor")
        return self.get_camera() if self.camera_configs else self.get_lidar()

    def isolate_sensor(self, sensor: CameraConfig | LidarConfig) -> "Settings":
        """Return settings whose flat parameters describe `sensor`, with no other sensor."""
        changes = {"cameras": None, "lidars": None} | self._get_section(sensor.name)
        if isinstance(sensor, CameraConfig):
            changes |= {"sensor": sensor.sensor, "masks_topic": sensor.masks_topic}
        else:
            changes |= dict.fromkeys(("model", "masks_topic", "depth_topic"))
            changes |= {"sensor": "lidar", "lidar_model": self.get_model_config(sensor).name}
        return self.replace_values(changes)

    def replace_values(self, changes: Mapping[str, Any]) -> "Settings":
        """Return validated settings with `changes`, in which None restores a default.

        The section of a sensor that `changes` removes from `cameras` or `lidars` is dropped.
        """
        values = flatten_parameters(self.model_dump(exclude_unset=True)) | dict(changes)
        lists = {name: values.get(name) for name in ("cameras", "lidars")}
        kept = _validate_values(NodeParameters, lists)
        removed_names = {*self.cameras, *self.lidars} - {*kept.cameras, *kept.lidars}
        return make_settings(
            {
                key: value
                for key, value in values.items()
                if value is not None and key.partition(".")[0] not in removed_names
            }
        )

    def _get_section(self, name: str) -> dict[str, Any]:
        return dict((self.model_extra or {}).get(name) or {})

    def _build_sensor_config(self, config_class: type[Sensor], name: str) -> Sensor:
        """Apply the section `name` to the flat values. An empty `name` selects the flat sensor."""
        parameters = [key for key in config_class.model_fields if key in Settings.model_fields]
        values = {parameter: getattr(self, parameter) for parameter in parameters}
        section = self._get_section(name)
        for parameter in section.keys() - values.keys():
            raise ValueError(describe_unknown_parameter(parameter, parameters, f"{name}."))
        if config_class is CameraConfig:
            values["sensor"] = "rgbn" if self.sensor == "rgbn" else "rgb"
            if "image_topic" in section:  # an inherited masks_topic would override it
                values["masks_topic"] = ""
        identity = {"name": name or config_class.role.lower(), "is_named": bool(name)}
        try:
            return config_class.model_validate(values | section | identity)
        except ValidationError as error:
            raise ValueError(format_validation_error(error, name and f"{name}.")) from error


def is_reserved_name(name: str) -> bool:
    """Return whether `name` is a parameter, so that it cannot also be a sensor's section."""
    return name in Settings.model_fields or not is_node_parameter(name)


def make_settings(values: Mapping[str, Any]) -> Settings:
    """Return validated Settings, or raise a ConfigError that explains each invalid value."""
    return _validate_values(Settings, values)


def _validate_values(config_class: type[StageConfig], values: Mapping[str, Any]) -> StageConfig:
    try:
        return config_class.model_validate(values)
    except ValidationError as error:
        raise ConfigError(format_validation_error(error)) from error
