"""Resolves the sensor and topic settings against the topics in a bag."""

from warnav_perception.bags.camera_discovery import add_calibrated_cameras
from warnav_perception.bags.reader import Bag
from warnav_perception.bags.topic_catalog import TopicCatalog, filter_input_topics
from warnav_perception.bags.transform_discovery import resolve_transform_topics
from warnav_perception.errors import Option, TopicError
from warnav_perception.settings import (
    CAMERA,
    LIDAR,
    NIR,
    CameraConfig,
    SensorConfig,
    Settings,
    check_distinct_topics,
)


def resolve_topics(settings: Settings, bag: Bag, all_cameras: bool = False) -> Settings:
    """Return a copy of `settings` whose sensors, transforms and odometry match `bag`."""
    return resolve_transform_topics(resolve_sensor_topics(settings, bag, all_cameras), bag)


def resolve_sensor_topics(settings: Settings, bag: Bag, all_cameras: bool = False) -> Settings:
    """Return a copy of `settings` whose sensors and their topics match `bag`.

    The topics of a named sensor, and any that the user set, must be in the bag. Any other is
    selected by message type. With `all_cameras`, each calibrated camera becomes a named sensor.
    Raise TopicError if a required topic is missing or ambiguous.
    """
    catalog = TopicCatalog(bag)
    if all_cameras:
        settings = add_calibrated_cameras(settings, bag, catalog)
    if _should_default_to_lidar(settings, catalog):
        settings = settings.replace_values({"sensor": "lidar"})
    changes = {}
    for lidar in settings.lidar_configs:
        selector = _TopicSelector(settings, lidar, catalog.cloud_topics)
        topic = selector.select_topic("points_topic", catalog.lidar_topics, LIDAR)
        changes[lidar.qualify_parameter("points_topic")] = topic
    for camera in settings.camera_configs:
        topics = _resolve_camera_topics(settings, camera, catalog)
        changes |= {camera.qualify_parameter(name): topic for name, topic in topics.items()}
    settings = settings.replace_values(changes)
    check_distinct_topics(settings.sensor_configs)
    return settings


def _should_default_to_lidar(settings: Settings, catalog: TopicCatalog) -> bool:
    """Return whether no sensor is requested, and the bag has a LiDAR and no camera."""
    if settings.has_named_sensors or "sensor" in settings.model_fields_set:
        return False
    selector = _TopicSelector(settings, settings.get_camera(), catalog.image_topics)
    is_camera_requested = (
        settings.masks_topic or settings.depth_topic or selector.is_requested("image_topic")
    )
    return bool(catalog.lidar_topics) and not (is_camera_requested or catalog.camera_topics)


def _resolve_camera_topics(
    settings: Settings, camera: CameraConfig, catalog: TopicCatalog
) -> dict[str, str]:
    """Return the bag's topic for each of the camera's topic parameters that is in use."""
    selector = _TopicSelector(settings, camera, catalog.image_topics)
    frame_parameter = "masks_topic" if camera.masks_topic else "image_topic"
    frame_topic = selector.select_topic(frame_parameter, catalog.camera_topics, CAMERA)
    topics = {frame_parameter: frame_topic}
    nir_topics = [topic for topic in catalog.nir_topics if topic != frame_topic]
    if camera.sensor == "rgbn" and (camera.nir_topic or (nir_topics and not camera.is_named)):
        topics["nir_topic"] = selector.select_topic("nir_topic", nir_topics, NIR)
    if camera.depth_topic:
        topics["depth_topic"] = selector.find_requested_topic("depth_topic")
    if camera.camera_info_topic:
        info_selector = _TopicSelector(settings, camera, catalog.info_topics)
        topics["camera_info_topic"] = info_selector.find_requested_topic("camera_info_topic")
    else:
        topics["camera_info_topic"] = catalog.find_camera_info_topic(frame_topic)
    return topics


class _TopicSelector:
    """Selects the topics of `sensor` among `topics`, which all have a suitable message type."""

    def __init__(self, settings: Settings, sensor: SensorConfig, topics: list[str]) -> None:
        self._settings, self._sensor, self._topics = settings, sensor, topics

    def is_requested(self, parameter: str) -> bool:
        """Return whether the user requested a specific topic in `parameter`.

        A complete parameter file sets the flat default whether or not the user intends it, so that
        default counts only if it is in the bag.
        """
        topic = getattr(self._sensor, parameter)
        if self._sensor.is_named or topic != Settings.model_fields[parameter].default:
            return True
        is_present = not {topic, f"{topic}/compressed"}.isdisjoint(self._topics)
        return is_present and parameter in self._settings.model_fields_set

    def select_topic(self, parameter: str, candidates: list[str], role: str) -> str:
        """Return the requested topic or, if none is requested, the only one of `candidates`."""
        if self.is_requested(parameter):
            return self.find_requested_topic(parameter)
        if len(candidates) == 1:
            return candidates[0]
        option, topics = Option(parameter), self._topics
        if candidates:
            alternative = (
                " `warnav run` uses all the calibrated ones with ",
                Option("all_cameras"),
                ".",
            )
            raise TopicError(
                f"The bag has several {role}s. Set ",
                option,
                f" to one of: {', '.join(candidates)}.",
                *(alternative if role == CAMERA else ()),
            )
        if not filter_input_topics(topics) and any("/navigability/" in topic for topic in topics):
            raise TopicError(f"The bag holds results, and no {role}. Give the original recording.")
        hint = (" If one of these is, name it with ", option, f": {', '.join(topics)}.")
        raise TopicError(
            f"The bag has no {role}.", *(hint if topics else ()), " See `warnav info`."
        )

    def find_requested_topic(self, parameter: str) -> str:
        """Return the topic that `parameter` names, or its compressed variant."""
        sensor = self._sensor
        requested = "/" + getattr(sensor, parameter).lstrip("/")
        for topic in self._topics:
            if topic in (requested, f"{requested}/compressed", f"{requested}/compressedDepth"):
                return topic
        raise TopicError(
            f"The bag has no messages of the right type on {getattr(sensor, parameter)}. Set ",
            sensor.qualify_parameter(parameter) if sensor.is_named else Option(parameter),
            f" to one of: {', '.join(self._topics) or '(there are none)'}.",
        )
