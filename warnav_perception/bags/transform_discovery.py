"""Resolves `tf_namespace`, `odometry_topic` and `fixed_frame` against the topics in a bag."""

import logging
from collections.abc import Sequence

from warnav_perception.bags.reader import Bag
from warnav_perception.bags.rig_loading import load_initial_rig, update_rig
from warnav_perception.bags.serialization import ODOMETRY_TYPE, TRANSFORM_TYPES
from warnav_perception.bags.topic_catalog import filter_input_topics
from warnav_perception.errors import Option, TopicError
from warnav_perception.geometry.sensor_rig import SensorRig
from warnav_perception.messages import NANOSECONDS
from warnav_perception.settings import FrameConfig, Settings

log = logging.getLogger(__name__)

DEFAULT_FIXED_FRAME = FrameConfig().fixed_frame
# A localization node may start to publish its transform this long after the first transform.
MAX_TF_STARTUP_NS = 60 * NANOSECONDS


def resolve_transform_topics(settings: Settings, bag: Bag) -> Settings:
    """Return `settings` with the transforms' namespace and, if one is needed, an odometry topic.

    Raise TopicError if a requested one is missing, or if the selection is ambiguous.
    """
    sensor_topics = [sensor.stream.topic for sensor in settings.sensor_configs]
    settings = resolve_tf_namespace(settings, bag, sensor_topics)
    topics = bag.list_topics(ODOMETRY_TYPE)
    if settings.odometry_topic:
        if (topic := "/" + settings.odometry_topic.lstrip("/")) not in topics:
            raise TopicError(
                f"The bag has no nav_msgs/Odometry messages on {topic}. Set ",
                Option("odometry_topic"),
                f" to one of: {', '.join(topics) or '(there are none)'}.",
            )
        return _apply_odometry_topic(settings, bag, topic)[0]
    if not (topics := filter_input_topics(topics)):
        return settings
    return _select_odometry_topic(settings, bag, topics, sensor_topics)


def resolve_tf_namespace(settings: Settings, bag: Bag, sensor_topics: Sequence[str]) -> Settings:
    """Return `settings` with the namespace of the transforms of the robot with `sensor_topics`."""
    namespaces = sorted(
        {
            topic.rpartition("/")[0] or "/"
            for topic in filter_input_topics(bag.list_topics(*TRANSFORM_TYPES))
            if topic.endswith(("/tf", "/tf_static"))
        }
    )
    if settings.tf_namespace:
        if settings.tf_namespace not in (*namespaces, "/"):
            raise TopicError(
                f"The bag has no transforms on {settings.tf_topic} or {settings.tf_static_topic}. "
                "Set ",
                Option("tf_namespace"),
                f" to one of: {', '.join(namespaces or ['/'])}.",
            )
        return settings
    if len(namespaces) > 1:
        namespaces = _filter_namespaces(settings, bag, namespaces, sensor_topics)
    if len(namespaces) > 1:
        raise TopicError(
            "The bag has transforms in several namespaces, and the sensors' topics do not "
            "identify one. Set ",
            Option("tf_namespace"),
            f" to one of: {', '.join(namespaces)}.",
        )
    if namespaces in ([], ["/"]):
        return settings
    return settings.replace_values({"tf_namespace": namespaces[0]})


def describe_transform_topics(settings: Settings, bag: Bag) -> list[str]:
    """Return a phrase for the transforms if they have a namespace, and one for odometry_topic."""
    phrases = []
    if settings.tf_namespace.strip("/"):
        topics = filter(bag.count_messages, (settings.tf_topic, settings.tf_static_topic))
        phrases.append(f"transforms {', '.join(topics)}")
    if settings.odometry_topic:
        transforms = load_initial_rig(bag, settings).transforms
        frames, edge = transforms.odometry_frames, transforms.odometry_edge
        detail = "{} > {}".format(*frames) if frames else "no valid pose"
        if frames and (edge is None or edge[1] == settings.fixed_frame):
            detail += f"; the pose in {settings.fixed_frame} is from {settings.tf_topic} instead"
        phrases.append(f"odometry {settings.odometry_topic} ({detail})")
    return phrases


def _filter_namespaces(
    settings: Settings, bag: Bag, namespaces: list[str], sensor_topics: Sequence[str]
) -> list[str]:
    """Return / if it locates the robot, else the sensors' namespace, else all the candidates."""
    with_base_frame = []
    for namespace in namespaces:
        changes = {"tf_namespace": namespace, "odometry_topic": None}
        rig = load_initial_rig(bag, settings.replace_values(changes))
        if rig.transforms.has_frame(rig.base_frame):
            if namespace == "/" and _search_for_fixed_frame(bag, rig):
                return [namespace]
            with_base_frame.append(namespace)
    candidates = with_base_frame or namespaces
    matches = [
        namespace
        for namespace in candidates
        if sensor_topics
        and all(topic.startswith(f"{namespace.rstrip('/')}/") for topic in sensor_topics)
    ]
    return [max(matches, key=len)] if matches else candidates


def _select_odometry_topic(
    settings: Settings, bag: Bag, topics: list[str], sensor_topics: Sequence[str]
) -> Settings:
    """Return `settings` with the one of `topics` that locates the robot, unless transforms do."""
    tf_rig = load_initial_rig(bag, settings)
    if not settings.has_odometry or _search_for_fixed_frame(bag, tf_rig):
        return settings
    # Such odometry would replace the base frame, to which the sensors are attached.
    required_base = tf_rig.base_frame if tf_rig.transforms.has_frame(tf_rig.base_frame) else None
    candidates, unusable_descriptions = {}, []
    for topic in topics:
        candidate, rig = _apply_odometry_topic(settings, bag, topic)
        if rig.is_fixed_frame_connected and required_base in (None, rig.base_frame):
            candidates[topic] = candidate
        else:
            unusable_descriptions.append(describe_transform_topics(candidate, bag)[-1])
    if not candidates:
        log.warning(
            "No odometry topic connects %s to %s. The bag has %s.",
            *(settings.fixed_frame, tf_rig.base_frame, " and ".join(unusable_descriptions)),
        )
        return settings

    # In a bag of several robots, the frames of each robot may have the same names.
    robot_namespace = settings.tf_namespace.rstrip("/") or "/" + sensor_topics[0].split("/")[1]
    topics = list(candidates)
    if settings.tf_namespace or all(name.count("/") > 1 for name in topics):
        topics = [name for name in topics if name.startswith(f"{robot_namespace}/")] or topics
    topics = [
        name for name in topics if candidates[name].fixed_frame == settings.fixed_frame
    ] or topics
    if len(topics) > 1:
        raise TopicError(
            f"No transform connects {settings.fixed_frame} to {tf_rig.base_frame}, and the bag has "
            "several odometry topics. Set ",
            Option("odometry_topic"),
            f" to one of: {', '.join(topics)}.",
        )
    return candidates[topics[0]]


def _apply_odometry_topic(settings: Settings, bag: Bag, topic: str) -> tuple[Settings, SensorRig]:
    """Return `settings` with `topic`, and their rig at the start of `bag`.

    The odometry's own frame replaces a default `fixed_frame` that is not connected to the robot.
    """
    settings = settings.replace_values({"odometry_topic": topic})
    rig = load_initial_rig(bag, settings)
    frames = rig.transforms.odometry_frames
    if frames and settings.fixed_frame == DEFAULT_FIXED_FRAME and not rig.is_fixed_frame_connected:
        changed = settings.replace_values({"fixed_frame": frames[0]})
        changed_rig = load_initial_rig(bag, changed)
        if changed.has_odometry and changed_rig.is_fixed_frame_connected:
            return changed, changed_rig
    return settings, rig


def _search_for_fixed_frame(bag: Bag, rig: SensorRig) -> bool:
    """Return whether transforms connect the fixed frame within MAX_TF_STARTUP_NS of the first."""
    start_ns, frame_name = 0, rig.config.fixed_frame.encode()
    for record in bag.read_records([rig.config.tf_topic]):
        start_ns = start_ns or record.received_ns
        if rig.is_fixed_frame_connected or record.received_ns - start_ns > MAX_TF_STARTUP_NS:
            break
        if frame_name in record.data:  # deserializing every joint's transform would be slow
            update_rig(record, rig)
    return rig.is_fixed_frame_connected
