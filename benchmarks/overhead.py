"""Time the pipeline without inference, on one core, against a lower bound for each sensor.

Usage: overhead.py KITTI_BAG

A raw 1080p frame of `warnav bench` is compared with one resize and one copy of it. The bag's scans,
from message to costmap, are compared with Patchwork++ alone, which the `benchmark` extra installs.
"""

import os
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import pypatchworkpp

from warnav_perception.bags.discovery import resolve_topics
from warnav_perception.bags.reader import Bag
from warnav_perception.bags.rig_loading import TF_TOPIC, preload_rig, update_rig
from warnav_perception.bags.serialization import deserialize_record
from warnav_perception.cli.stage_timing import time_frame, time_stages
from warnav_perception.pipeline import Pipeline
from warnav_perception.scheduler import DropPolicy, FrameResult, Scheduler
from warnav_perception.sensors.clouds import decode_cloud
from warnav_perception.settings import Settings

IMAGE_SIZE, REPEAT_COUNT = (1920, 1080), 4


def measure_median_ms(function, inputs) -> float:
    """Return the median duration of `function` over REPEAT_COUNT passes through `inputs`."""
    durations = []
    for argument in inputs * REPEAT_COUNT:
        start_time = time.perf_counter()
        function(argument)
        durations.append(time.perf_counter() - start_time)
    return 1000 * float(np.median(durations))


def benchmark_camera() -> None:
    shape = (6, *IMAGE_SIZE[::-1], 3)
    frames = list(np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8))
    baseline_ms = measure_median_ms(
        lambda frame: (cv2.resize(frame, (1024, 512)), frame.copy()), frames
    )
    stage_times = time_stages(Settings(), IMAGE_SIZE, 60)[1]
    overhead_times = np.subtract(stage_times["camera: all"], stage_times["camera: network"])
    overhead_ms = 1000 * np.median(overhead_times)
    print(
        f"A frame: {overhead_ms:.1f} ms, {overhead_ms / baseline_ms:.1f} times a resize and a copy "
        f"({baseline_ms:.2f} ms)"
    )


def benchmark_lidar(bag: Bag) -> None:
    settings = resolve_topics(Settings(sensor="lidar"), bag)
    overhead_times = []
    scans = [deserialize_record(record) for record in bag.read_records([settings.points_topic])]
    stream = settings.get_lidar().stream
    for _ in range(REPEAT_COUNT):
        scheduler = Scheduler(Pipeline(settings), DropPolicy.KEEP_ALL, time.monotonic_ns)
        preload_rig(bag, scheduler.rig, [])
        for record in bag.read_records([TF_TOPIC]):
            update_rig(record, scheduler.rig)
        for scan in scans:
            stage_times = time_frame(scheduler, FrameResult.from_message(stream, scan, 0))
            overhead_times.append(stage_times["all"] - stage_times["network"])
    clouds = [
        np.column_stack([cloud.points, cloud.intensity]) for cloud in map(decode_cloud, scans)
    ]
    patchwork = pypatchworkpp.patchworkpp(pypatchworkpp.Parameters())
    baseline_ms = measure_median_ms(patchwork.estimateGround, clouds)
    overhead_ms = 1000 * np.median(overhead_times)
    print(
        f"{len(clouds[0])} points: {overhead_ms:.1f} ms, "
        f"{overhead_ms / baseline_ms:.2f} times Patchwork++ ({baseline_ms:.1f} ms)"
    )


if __name__ == "__main__":
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    cv2.setNumThreads(1)
    benchmark_camera()
    with Bag(Path(sys.argv[1])) as bag:
        benchmark_lidar(bag)
