"""Finds every calibrated camera in a bag, and gives each one a name."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from warnav_perception.bags.reader import Bag
from warnav_perception.bags.rig_loading import load_initial_rig, preload_calibration
from warnav_perception.bags.topic_catalog import TopicCatalog
from warnav_perception.bags.transform_discovery import resolve_tf_namespace
from warnav_perception.errors import BagError, ConfigError, Option, TopicError, WarnavError
from warnav_perception.geometry.sensor_pose import check_camera_extrinsics
from warnav_perception.geometry.sensor_rig import SensorRig
from warnav_perception.sensors.images import decode_image, get_encoding
from warnav_perception.settings import CameraConfig, Settings, is_reserved_name

log = logging.getLogger(__name__)


def add_calibrated_cameras(settings: Settings, bag: Bag, catalog: TopicCatalog) -> Settings:
    """Return `settings` with a named camera for each calibrated one in `bag`.

    Each image topic that is left out is logged with the reason. A camera that can never be mapped
    would stop the heartbeat, so one with unusable extrinsics is left out if any other has them.
    """
    if settings.cameras:
        raise ConfigError(
            Option("all_cameras"),
            f" cannot be combined with named cameras: {', '.join(settings.cameras)}.",
        )
    settings = resolve_tf_namespace(settings, bag, catalog.camera_topics)
    rig = load_initial_rig(bag, settings)
    skip_reasons: dict[str, str] = {}
    extrinsics_errors: dict[str, str] = {}
    info_topics = {}  # by image topic
    for image_topic, info_topic in _pair_calibrations(bag, catalog, skip_reasons).items():
        camera = settings.replace_values(
            {"image_topic": image_topic, "camera_info_topic": info_topic, "masks_topic": None}
        ).get_camera()
        try:
            _check_intrinsics(bag, rig, camera)
        except WarnavError as error:
            skip_reasons[image_topic] = str(error)
            continue
        info_topics[image_topic] = info_topic
        try:
            frame_id = catalog.get_frame_id(image_topic) or ""
            check_camera_extrinsics(rig.get_camera_extrinsics(camera, frame_id, None), frame_id)
        except WarnavError as error:
            extrinsics_errors[image_topic] = str(error)
    if len(extrinsics_errors) < len(info_topics):
        skip_reasons |= extrinsics_errors
    for image_topic, reason in skip_reasons.items():
        log.warning("%s is left out. %s", image_topic, reason)
    if not (image_topics := [topic for topic in info_topics if topic not in skip_reasons]):
        raise TopicError("The bag has no calibrated camera. See `warnav info`.")

    taken_names = [lidar.name for lidar in settings.lidar_configs]
    names = derive_camera_names(image_topics, taken_names)
    changes: dict[str, object] = {"cameras": names}
    for name, topic in zip(names, image_topics, strict=True):
        changes |= {f"{name}.image_topic": topic, f"{name}.camera_info_topic": info_topics[topic]}
    return settings.replace_values(changes)


def derive_camera_names(image_topics: Sequence[str], taken_names: Sequence[str] = ()) -> list[str]:
    """Return a distinct, valid sensor name for each topic, from the parts in which they differ.

    For example, /robot/front/image_raw and /robot/rear/image_raw give front and rear.
    """
    paths = [topic.removesuffix("/compressed").strip("/").split("/") for topic in image_topics]
    namespaces = [path[:-1] for path in paths]
    if all(namespaces) and len({*map(tuple, namespaces)}) == len(paths):
        paths = namespaces
    common_tokens = set.intersection(*map(set, paths))
    names: list[str] = []
    for path in paths:
        tokens = [token for token in path if token not in common_tokens] or path[-1:]
        name = re.sub(r"[^A-Za-z0-9_]", "_", "_".join(tokens))
        while not name[:1].isalpha() or is_reserved_name(name) or name in (*names, *taken_names):
            name = f"cam_{name}"
        names.append(name)
    return names


def _pair_calibrations(
    bag: Bag, catalog: TopicCatalog, skip_reasons: dict[str, str]
) -> dict[str, str]:
    """Map one image topic per camera to its CameraInfo topic; add the rest to `skip_reasons`."""
    topics_by_info = defaultdict(list)
    for image_topic in catalog.camera_topics:
        topics_by_info[catalog.find_camera_info_topic(image_topic)].append(image_topic)
    skip_reasons |= dict.fromkeys(topics_by_info.pop("", []), "It has no camera_info.")
    info_topics = {}
    for info_topic, image_topics in topics_by_info.items():
        # Of a driver's raw, mono and rectified images, prefer colour in the calibration's frame.
        in_frame = catalog.filter_by_frame(image_topics, catalog.get_frame_id(info_topic))
        selected = min(in_frame or image_topics, key=partial(_is_monochrome, bag))
        info_topics[selected] = info_topic
        for image_topic in image_topics:
            if image_topic != selected:
                skip_reasons[image_topic] = f"It shares {info_topic} with {selected}."
    return dict(sorted(info_topics.items()))


def _is_monochrome(bag: Bag, topic: str) -> bool:
    message = bag.read_first_message(topic)
    return message is None or get_encoding(message).startswith("mono")


def _check_intrinsics(bag: Bag, rig: SensorRig, camera: CameraConfig) -> None:
    """Raise WarnavError unless the camera's first calibration is valid for its first image."""
    if (message := bag.read_first_message(camera.image_topic)) is None:
        raise BagError("None of its messages can be read.")
    preload_calibration(bag, rig, camera)
    height, width, _ = decode_image(message).shape
    rig.get_intrinsics(camera, (width, height))
