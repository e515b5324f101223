"""Selects the sensor of a bag whose labels are scored, and finds that sensor's topics."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from warnav_perception.bags.discovery import resolve_sensor_topics
from warnav_perception.bags.reader import Bag
from warnav_perception.bags.topic_catalog import TopicCatalog
from warnav_perception.errors import ConfigError, EvaluationError, Option, TopicError
from warnav_perception.evaluation.ground_truth import GroundTruth
from warnav_perception.outputs import NAMESPACE
from warnav_perception.settings import CAMERA, LIDAR, Settings, Stream

# A recorded output under any namespace. The groups are the sensor's name, if any, and the output.
OUTPUT_TOPIC_PATTERN = re.compile(rf"{NAMESPACE}/(?:(\w+)/)?(mask|points|costmap)$")
ROLE_BY_OUTPUT = {"mask": CAMERA, "points": LIDAR}


@dataclass(frozen=True)
class RecordedOutputs:
    """The outputs of the node or of `warnav run` in a bag."""

    streams: list[Stream]
    """For each sensor, the stream of its masks or labelled points."""
    costmap_topic: str


def find_recorded_outputs(bag: Bag) -> RecordedOutputs:
    """Return the recorded outputs. Raise TopicError if several nodes recorded the same one."""
    matches = list(filter(None, map(OUTPUT_TOPIC_PATTERN.search, bag.list_topics())))
    for groups, count in Counter(match.groups() for match in matches).items():
        if count > 1:
            topics = ", ".join(match.string for match in matches if match.groups() == groups)
            raise TopicError(
                f"The bag has several recorded {groups[1]} topics: {topics}. Select one with ",
                Option("masks_topic"),
                ".",
            )
    streams = [
        Stream(match[1] or role.lower(), bool(match[1]), role, match.string)
        for match in matches
        if (role := ROLE_BY_OUTPUT.get(match[2]))
    ]
    costmap_topic = next((match.string for match in matches if match[2] == "costmap"), "")
    return RecordedOutputs(streams, costmap_topic)


def filter_by_name(streams: Sequence[Stream], sensor_name: str) -> list[Stream]:
    """Return the stream of `sensor_name` or, if that is empty, all of `streams`."""
    if not (matches := [stream for stream in streams if sensor_name in ("", stream.sensor_name)]):
        raise ConfigError(
            f"There is no sensor named '{sensor_name}'. Set ",
            Option("sensor_name"),
            f" to one of: {_join_names(streams)}.",
        )
    return matches


def select_scored_stream(streams: Sequence[Stream], bag: Bag, truth: GroundTruth) -> Stream:
    """Return the one of `streams` that `truth` describes, by its type and then by its frame id."""
    has_lidar = any(stream.role == LIDAR for stream in streams)
    role = LIDAR if truth.is_point_cloud and has_lidar else CAMERA
    if not (candidates := [stream for stream in streams if stream.role == role]):
        raise EvaluationError(
            f"{truth.description} labels images, so a LiDAR cannot be scored on it."
        )
    if len(candidates) == 1:
        return candidates[0]
    catalog = TopicCatalog(bag)
    matches = [
        stream for stream in candidates if catalog.get_frame_id(stream.topic) == truth.frame_id
    ]
    if len(matches) != 1 or not truth.frame_id:
        raise ConfigError(
            f"{truth.description} does not identify one of the {role}s by its frame id. Set ",
            Option("sensor_name"),
            f" to one of: {_join_names(candidates)}.",
        )
    return matches[0]


def find_recorded_sensor(
    recorded: Stream, bags: Sequence[Bag], settings: Settings
) -> tuple[Bag | None, Settings]:
    """Return the bag with the input of the `recorded` output, and flat settings for its sensor.

    The outputs are in `bags[0]`. If no bag has the input, the bag is None. The outputs can still
    be scored then: the input only gives the report's images and the count of skipped frames.
    """
    frame_id = TopicCatalog(bags[0]).get_frame_id(recorded.topic)
    sensor = next(
        (
            sensor
            for sensor in settings.sensor_configs
            if (sensor.name, sensor.role) == (recorded.sensor_name, recorded.role)
        ),
        None,
    )
    # A named sensor that the settings do not describe is recognized only by its frame id.
    is_unconfigured = recorded.is_named and sensor is None
    if sensor is None:
        settings = settings.replace_values({"cameras": None, "lidars": None})
        sensor = settings.get_lidar() if recorded.role == LIDAR else settings.get_camera()
    settings = settings.isolate_sensor(sensor).replace_values(
        {"depth_topic": None, "nir_topic": None}
    )
    catalogs = [TopicCatalog(bag) for bag in bags]
    for bag, catalog in zip(bags, catalogs, strict=True):
        changes = {}
        if is_unconfigured:
            topics = catalog.lidar_topics if recorded.role == LIDAR else catalog.camera_topics
            if not (topics := catalog.filter_by_frame(topics, frame_id)):
                continue
            changes["points_topic" if recorded.role == LIDAR else "image_topic"] = topics[0]
        with suppress(TopicError):
            return bag, resolve_sensor_topics(settings.replace_values(changes), bag)
    if not settings.camera_info_topic:
        # The result of one flat camera has only the calibration that it was made with.
        info_topics = {
            topic
            for catalog in catalogs
            for topic in catalog.info_topics
            if not recorded.is_named or catalog.get_frame_id(topic) == frame_id
        }
        if len(info_topics) == 1:
            settings = settings.replace_values({"camera_info_topic": info_topics.pop()})
    return None, settings


def _join_names(streams: Sequence[Stream]) -> str:
    return ", ".join(stream.sensor_name for stream in streams)
