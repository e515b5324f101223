"""The tables of `warnav info`: a bag's topics, and what the pipeline would produce from them."""

from collections.abc import Callable
from contextlib import suppress

from warnav_perception.bags.discovery import resolve_topics
from warnav_perception.bags.reader import Bag
from warnav_perception.bags.rig_loading import load_initial_rig, preload_calibration
from warnav_perception.bags.serialization import (
    CAMERA_INFO_TYPE,
    COMPRESSED_IMAGE_TYPE,
    IMAGE_TYPE,
    POINT_CLOUD_TYPE,
)
from warnav_perception.bags.transform_discovery import (
    describe_transform_topics,
    resolve_tf_namespace,
)
from warnav_perception.errors import BagError, TopicError, WarnavError
from warnav_perception.geometry.sensor_rig import SensorRig
from warnav_perception.messages import NANOSECONDS, Message
from warnav_perception.sensors.clouds import decode_cloud, is_cloud_message
from warnav_perception.sensors.images import decode_ids, decode_image, is_compressed, validate_mask
from warnav_perception.settings import CameraConfig, Settings, describe_streams

SENSOR_MESSAGE_TYPES = (IMAGE_TYPE, COMPRESSED_IMAGE_TYPE, CAMERA_INFO_TYPE, POINT_CLOUD_TYPE)


def describe_topics(bag: Bag) -> list[list[str]]:
    """Return one row per topic: name, type, message count, rate (Hz), frame id and content."""
    rows = []
    for topic, count in sorted(bag.message_counts.items(), key=lambda item: item[0].name):
        has_rate = count > 1 and bag.duration_ns
        rate = f"{(count - 1) * NANOSECONDS / bag.duration_ns:.1f}" if has_rate else ""
        is_sensor = topic.message_type in SENSOR_MESSAGE_TYPES
        message = bag.read_first_message(topic.name) if is_sensor else None
        details = [message.header.frame_id, _describe_content(message)] if message else ["", ""]
        rows.append([topic.name, topic.message_type, str(count), rate, *details])
    return rows


def describe_inputs(
    bag: Bag, settings: Settings, all_cameras: bool, format_error: Callable[[WarnavError], str]
) -> list[list[str]]:
    """Return [heading, text] rows: the TF tree, the inputs, and what `warnav run` would output."""
    try:
        settings = resolve_topics(settings, bag, all_cameras)
    except WarnavError as error:
        with suppress(TopicError):
            settings = resolve_tf_namespace(settings, bag, sensor_topics=[])
        rows = _describe_transform_tree(load_initial_rig(bag, settings))
        return [*rows, ["run", f"cannot start. {format_error(error)}"]]
    rig = load_initial_rig(bag, settings)
    inputs = [*describe_streams(settings.sensor_configs), *describe_transform_topics(settings, bag)]
    rows = [*_describe_transform_tree(rig), *_make_section("Input", inputs)]
    calibration_lines = []
    for camera in settings.camera_configs:
        preload_calibration(bag, rig, camera)
        topic = camera.calibration_topic if rig.camera_infos.get(camera.name) else "none"
        calibration_lines.append(camera.stream.message_prefix + topic)
    rows += _make_section("Calibration", calibration_lines)
    for sensor in settings.sensor_configs:
        try:
            if (frame := bag.read_first_message(sensor.stream.topic)) is None:
                raise BagError(f"None of the messages on {sensor.stream.topic} can be read.")
            if isinstance(sensor, CameraConfig):
                description = _describe_camera_outputs(sensor, frame, rig, settings.fixed_frame)
            else:
                description = _describe_lidar_outputs(frame, rig, settings.fixed_frame)
        except WarnavError as error:
            description = f"would refuse the first frame. {error}"
        rows.append(["run", sensor.stream.message_prefix + description])
    return rows


def _describe_transform_tree(rig: SensorRig) -> list[list[str]]:
    parents = sorted(rig.transforms.get_parents().items())
    links = [f"{parent} > {child}" for child, parent in parents]
    return _make_section("Transforms", links or ["none"])


def _make_section(heading: str, lines: list[str]) -> list[list[str]]:
    """Return one row per line, with `heading` in the first row only."""
    return [["" if index else heading, line] for index, line in enumerate(lines)]


def _describe_lidar_outputs(frame: Message, rig: SensorRig, fixed_frame: str) -> str:
    decode_cloud(frame)
    try:
        rig.get_lidar_pose(frame.header.frame_id, stamp_ns=None)
    except WarnavError as error:
        return f"would give labelled clouds, and no costmap. {error}"
    return f"would give labelled clouds, and costmaps in {fixed_frame}."


def _describe_camera_outputs(
    camera: CameraConfig, frame: Message, rig: SensorRig, fixed_frame: str
) -> str:
    pixels = validate_mask(decode_ids(frame)) if camera.masks_topic else decode_image(frame)
    image_size = (pixels.shape[1], pixels.shape[0])
    try:
        pose = rig.get_camera_pose(camera, frame.header.frame_id, image_size, stamp_ns=None)
    except WarnavError as error:
        return f"would give masks, and no costmap. {error}"
    return (
        f"would give masks, and costmaps in {fixed_frame}, from a camera "
        f"{pose.height:.2f} m above the ground that looks down by {pose.pitch:.1f} degrees."
    )


def _describe_content(message: Message) -> str:
    if is_compressed(message):
        return str(message.format)
    if is_cloud_message(message):
        field_names = " ".join(field.name for field in message.fields)
        return f"{message.width * message.height} points: {field_names}"
    detail = message.encoding if hasattr(message, "encoding") else message.distortion_model
    return f"{message.width}x{message.height} {detail}"
