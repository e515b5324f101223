"""Runs the pipeline on a bag, and records the messages that the node would have published."""

import heapq
import json
import logging
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from tqdm import tqdm

from warnav_perception import __version__
from warnav_perception.bags.discovery import resolve_topics
from warnav_perception.bags.preview import PreviewWriter
from warnav_perception.bags.reader import Bag
from warnav_perception.bags.replay import BagReplay
from warnav_perception.bags.run_summary import RunStatistics
from warnav_perception.bags.storage import Record
from warnav_perception.bags.transform_discovery import describe_transform_topics
from warnav_perception.bags.transform_export import TransformExporter
from warnav_perception.bags.writer import BagWriter, check_bag_replaceable, open_bag_writer
from warnav_perception.errors import BagError, Option, OutputError
from warnav_perception.files import check_overwrite, write_atomically
from warnav_perception.inference.session import describe_models
from warnav_perception.messages import MessageSpec
from warnav_perception.outputs import (
    NAMESPACE,
    RateLimiter,
    build_costmap_messages,
    build_frame_messages,
    build_terrain_message,
)
from warnav_perception.pipeline import Pipeline
from warnav_perception.scheduler import FrameResult
from warnav_perception.settings import Settings, describe_streams

log = logging.getLogger(__name__)

BAG_NAME, VIDEO_NAME = "bag", "preview.mp4"  # in the output directory
RECORDED_OUTPUTS = ("mask", "confidence", "points")
PROVENANCE_TOPIC = f"{NAMESPACE}/provenance"  # JSON: the model and settings that produced the bag


def run_bag(
    bag_path: Path,
    output_directory: Path,
    settings: Settings,
    force: bool = False,
    caption: str = "",
    all_cameras: bool = False,
    record_terrain: bool = False,
) -> RunStatistics:
    """Process `bag_path`, and write a result bag and a preview video to `output_directory`.

    `force` replaces earlier results, and `caption` is drawn on the video. `all_cameras` is as in
    `resolve_topics`. `record_terrain` adds the terrain topic to the bag, at `terrain_rate`. Raise
    BagError if no frame can be labeled.
    """
    output_bag_path, video_path = output_directory / BAG_NAME, output_directory / VIDEO_NAME
    source = bag_path.resolve()
    if source.is_relative_to(output_bag_path.resolve()) or source == output_directory.resolve():
        raise OutputError(
            f"Writing to {output_directory} would change the input bag. Choose another ",
            Option("output_directory"),
            ".",
        )
    check_bag_replaceable(output_bag_path, force)
    check_overwrite([video_path], force)
    with Bag(bag_path) as bag:
        settings = resolve_topics(settings, bag, all_cameras)
        log.info("Using %s.", " and ".join(describe_streams(settings.sensor_configs)))
        for phrase in describe_transform_topics(settings, bag):
            log.info("Using %s.", phrase)
        statistics = RunStatistics(settings)
        streams = [sensor.stream for sensor in settings.sensor_configs]
        frame_counts = {stream: bag.count_messages(stream.topic) for stream in streams}
        with (
            closing(BagReplay(bag, settings)) as replay,
            write_atomically(video_path) as temporary_video_path,
            write_atomically(output_bag_path) as temporary_bag_path,
            closing(
                PreviewWriter(
                    temporary_video_path, settings, frame_counts, bag.duration_ns, caption
                )
            ) as preview,
            open_bag_writer(temporary_bag_path) as writer,
        ):
            frame_count = sum(frame_counts.values())
            frames = replay.process_all_frames(record_terrain or preview.has_elevation_panel)
            results = tqdm(frames, total=frame_count, unit="frame", disable=None)
            terrain_limiter = RateLimiter(settings.terrain_rate)
            exporter = TransformExporter(bag, settings, writer)
            copied_records = bag.read_records(
                [*exporter.topics, *_list_copied_topics(bag, settings)]
            )
            sources: list[Iterable[Record | FrameResult]] = [copied_records, results]
            for item in heapq.merge(*sources, key=lambda item: item.received_ns):
                if isinstance(item, FrameResult):
                    if not statistics.frame_counts:
                        provenance = _build_provenance_message(replay.pipeline)
                        writer.write_message(PROVENANCE_TOPIC, item.received_ns, provenance)
                    _write_result(item, writer, replay.pipeline.allows_heartbeat(item.lost_streams))
                    if record_terrain:
                        _write_terrain(item, writer, terrain_limiter)
                    preview.add_result(item)
                    statistics.add_result(item)
                elif item.topic.name in exporter.topics:
                    exporter.write_record(item)
                else:
                    writer.copy_record(item)
            statistics.sensor_warnings = replay.list_sensor_warnings()
            if not statistics.labeled_counts.total():
                raise BagError(" ".join(statistics.warnings))
            preview.finish_video()
    return statistics


def _list_copied_topics(bag: Bag, settings: Settings) -> list[str]:
    """Return the calibration and truth topics, with which the result bag can be scored alone."""
    cameras = settings.camera_configs or [settings.get_camera()]
    info_topics = [camera.calibration_topic for camera in cameras]
    return [
        topic for topic in bag.list_topics() if topic in info_topics or topic.startswith("/truth/")
    ]


def _build_provenance_message(pipeline: Pipeline) -> MessageSpec:
    provenance = {
        "version": __version__,
        "model": describe_models(pipeline.labelers.networks),
        "settings": pipeline.settings.model_dump(),
    }
    return MessageSpec("std_msgs/String", data=json.dumps(provenance))


def _write_result(result: FrameResult, writer: BagWriter, allows_heartbeat: bool) -> None:
    messages = [*build_frame_messages(result, RECORDED_OUTPUTS)]
    if result.costmap:
        messages += build_costmap_messages(result.costmap, allows_heartbeat and not result.error)
    for name, message in messages:
        writer.write_message(f"{NAMESPACE}/{name}", result.received_ns, message)


def _write_terrain(result: FrameResult, writer: BagWriter, limiter: RateLimiter) -> None:
    terrain = result.terrain
    if terrain and not result.error and limiter.select_message(terrain.header.stamp):
        message = build_terrain_message(terrain)
        writer.write_message(f"{NAMESPACE}/terrain", result.received_ns, message)
