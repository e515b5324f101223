"""Active learning: selection of the frames to label, by diversity and model uncertainty."""

import csv
import json
import re
from contextlib import closing
from math import ceil
from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

from warnav_perception.arrays import Array, Pixels
from warnav_perception.bags.discovery import resolve_sensor_topics
from warnav_perception.bags.reader import Bag
from warnav_perception.bags.serialization import deserialize_record, read_stamp
from warnav_perception.errors import BagError, WarnavError
from warnav_perception.evaluation.ground_truth import format_stamp, read_records_by_index
from warnav_perception.files import (
    check_overwrite,
    check_replaceable_directory,
    write_atomically,
    write_bytes_atomically,
)
from warnav_perception.inference.segmenter import Segmenter
from warnav_perception.labels import l5
from warnav_perception.sensors.health import detect_blank_image
from warnav_perception.sensors.image_files import encode_png
from warnav_perception.sensors.images import decode_image
from warnav_perception.sensors.segmentation import Segmentation
from warnav_perception.settings import Settings

MAX_CANDIDATE_COUNT = 2000  # frames; a longer bag is subsampled
DESCRIPTOR_SIZE = (8, 6)  # width and height, in cells
IMAGE_DIRECTORY, CVAT_LABELS_FILE, INDEX_FILE = "images", "cvat_labels.json", "frames.csv"


def export_selected_frames(
    bag_path: Path,
    output_directory: Path,
    frame_count: int,
    settings: Settings,
    force: bool,
    sensor_name: str = "",
    all_cameras: bool = False,
) -> int:
    """Select up to `frame_count` frames of a bag for labelling, and return how many were written.

    `output_directory` receives the images, named by stamp, a CSV index in order of selection, and
    the label list for CVAT. `force` allows replacing the output of a previous call. `sensor_name`
    selects one of several cameras, and `all_cameras` is as in `resolve_sensor_topics`.
    """
    index_path, labels_path = output_directory / INDEX_FILE, output_directory / CVAT_LABELS_FILE
    image_directory = output_directory / IMAGE_DIRECTORY
    previous_index = index_path.read_text(errors="replace") if index_path.is_file() else ""
    previous_names = set(re.findall(r"[\d_]+\.png", previous_index))
    check_replaceable_directory(image_directory, previous_names, force)
    check_overwrite([labels_path, index_path], force)
    with Bag(bag_path) as bag:
        if all_cameras:
            settings = resolve_sensor_topics(settings, bag, all_cameras)
        settings = settings.isolate_sensor(settings.get_camera(sensor_name))
        settings = settings.replace_values({"masks_topic": None})
        topic = resolve_sensor_topics(settings, bag).image_topic
        message_indices, descriptors, uncertainties = _collect_candidates(
            bag, topic, max(MAX_CANDIDATE_COUNT, frame_count), settings
        )
        selected = select_frames(np.array(descriptors), np.array(uncertainties), frame_count)
        file_names = {}
        with write_atomically(image_directory) as temporary_path:
            temporary_path.mkdir()
            records = read_records_by_index(
                bag, topic, [message_indices[index] for index in sorted(selected)]
            )
            for index, record in zip(sorted(selected), records, strict=True):
                file_names[index] = f"{format_stamp(read_stamp(record))}.png"
                image = decode_image(deserialize_record(record))
                (temporary_path / file_names[index]).write_bytes(encode_png(image))
    with (
        write_atomically(index_path) as temporary_path,
        temporary_path.open("w", newline="") as file,
    ):
        rows = (
            [rank, file_names[index], f"{uncertainties[index]:.4f}"]
            for rank, index in enumerate(selected, 1)
        )
        csv.writer(file).writerows([["rank", "image", "uncertainty"], *rows])
    write_bytes_atomically(labels_path, json.dumps(_build_cvat_labels(), indent=1).encode())
    return len(selected)


def select_frames(descriptors: Array, uncertainties: Array, frame_count: int) -> list[int]:
    """Return up to `frame_count` candidate indices, by weighted farthest-point sampling.

    `descriptors` is (N, D) and `uncertainties` is (N,). The first frame is the most uncertain one.
    Each next one maximizes its distance to the selected frames, weighted by its uncertainty.
    """
    weights = uncertainties + 0.25 * uncertainties.mean() + 1e-9
    selected, min_distances = [int(uncertainties.argmax())], np.full(len(descriptors), np.inf)
    while len(selected) < frame_count:
        distances = np.linalg.norm(descriptors - descriptors[selected[-1]], axis=1)
        min_distances = np.minimum(min_distances, distances)
        if not min_distances.any():  # only duplicates of selected frames remain
            break
        selected.append(int((min_distances * weights).argmax()))
    return selected


def _collect_candidates(
    bag: Bag, topic: str, max_count: int, settings: Settings
) -> tuple[list[int], list[Array], list[float]]:
    """Segment up to `max_count` evenly spaced images on `topic`.

    Returns the message index, descriptor and uncertainty (0 to 1) of each. Images that are blank,
    cannot be decoded or repeat a stamp are skipped.
    """
    message_count = bag.count_messages(topic)
    stride = ceil(message_count / max_count)
    message_indices, descriptors, uncertainties, stamps = [], [], [], set()
    last_error: WarnavError | None = None
    with closing(Segmenter(settings)) as segmenter:
        records = tqdm(bag.read_records([topic]), total=message_count, disable=None)
        for index, record in enumerate(records):
            if index % stride or read_stamp(record) in stamps:
                continue
            try:
                image = decode_image(deserialize_record(record))
            except WarnavError as error:
                last_error = error
                continue
            if not (last_error := detect_blank_image(image)):
                segmentation = segmenter(image)
                message_indices.append(index)
                stamps.add(read_stamp(record))
                descriptors.append(_compute_descriptor(image, segmentation))
                uncertainties.append(1 - float(segmentation.label_probability.mean()) / 255)
    if not message_indices:
        raise BagError(f"No frame on {topic} is usable. {last_error}")
    return message_indices, descriptors, uncertainties


def _compute_descriptor(image: Pixels, segmentation: Segmentation) -> Array:
    """Return the image and a mask of each class, downsampled, as one vector from 0 to 1."""
    class_masks = (
        (segmentation.labels == class_id) * np.uint8(255) for class_id in range(len(l5.NAMES))
    )
    downsampled = [
        cv2.resize(plane, DESCRIPTOR_SIZE, interpolation=cv2.INTER_AREA).ravel()
        for plane in (image, *class_masks)
    ]
    descriptor: Array = np.concatenate(downsampled).astype(np.float32) / 255
    return descriptor


def _build_cvat_labels() -> list[dict[str, object]]:
    """Return the CVAT label list. It omits background, which CVAT exports for unlabelled pixels."""
    colors = {
        name: l5.PALETTE[class_id]
        for class_id, name in enumerate(l5.NAMES)
        if class_id != l5.BACKGROUND
    }
    colors["overlay"] = np.array([255, 255, 255], np.uint8)
    return [
        {"name": name, "color": f"#{rgb.tobytes().hex()}", "type": "any", "attributes": []}
        for name, rgb in colors.items()
    ]
