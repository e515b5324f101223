"""Range images to train on. Real scans are few, so each is cached in many augmented forms."""

from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from warnav_perception.arrays import Pixels
from warnav_perception.datasets.dataset import Dataset, Sample
from warnav_perception.errors import (
    DatasetError,
)
from warnav_perception.inference.lidar import compute_range_features
from warnav_perception.labels import l5
from warnav_perception.sensors.cloud_files import read_cloud_file
from warnav_perception.sensors.clouds import Cloud
from warnav_perception.sensors.nir import MISSING_NIR_VALUE
from warnav_perception.sensors.ranging.range_image import COLUMNS, RANGE_IMAGE_SIZE
from warnav_perception.sensors.ranging.scan import Scan
from warnav_perception.settings import Settings
from warnav_perception.training.augmentation.point_cloud import (
    LabeledPoints,
    augment_points,
    extract_objects,
)
from warnav_perception.training.batches import Batch
from warnav_perception.training.data_loader import map_in_workers
from warnav_perception.training.device import RANK
from warnav_perception.training.label_encoding import LabelEncoder
from warnav_perception.training.recipe import Recipe
from warnav_perception.training.sample_cache import ArrayName, CachedSample, SampleGroup
from warnav_perception.training.samples import (
    build_target_table,
    list_labeled_samples,
    split_validation,
)

MAX_INSTANCE_SCANS = 300  # of each source, from which objects are taken for pasting
CROPS_PER_VIEW = 8
INTENSITY_DROPOUT_PROBABILITY = 0.45


class _ScanSource:
    def __init__(self, dataset: Dataset, samples: list[Sample], target_table: Pixels) -> None:
        self._dataset, self._target_table = dataset, target_table
        self.train, self.validation = split_validation(samples)

    def read_points(self, sample: Sample) -> LabeledPoints:
        """Read a scan, leveled and with its intensity relative to the median."""
        assert sample.input_path
        cloud = read_cloud_file(sample.input_path)
        targets = self._target_table[self._dataset.label_reader(sample)]
        if len(targets) != len(cloud.points):
            raise DatasetError(
                f"{sample.input_path} has {len(cloud.points)} points, but {len(targets)} labels."
            )
        scan = Scan(cloud, Settings(), extrinsics=None)
        intensity = np.ones(len(scan.cloud_indices), np.float32)
        if scan.intensity is not None and (median := np.median(scan.intensity)) > 0:
            intensity = (scan.intensity / median).astype(np.float32)
        return LabeledPoints(scan.points, intensity, scan.heights, targets[scan.cloud_indices])


def load_scans(recipe: Recipe, encoder: LabelEncoder, cache_directory: Path) -> list[SampleGroup]:
    """Write augmented range images to `cache_directory`, and return one group for each source."""
    cache_directory.mkdir(parents=True, exist_ok=True)
    scan_sources = []
    for source in recipe.data:
        dataset, samples = list_labeled_samples(source, is_point_cloud=True)
        scan_sources.append(
            _ScanSource(dataset, samples, build_target_table(source, dataset, encoder))
        )
    banks = [bank for source in scan_sources for bank in _collect_instances(source, encoder)]
    view_count = min(recipe.views, recipe.steps * recipe.batch // CROPS_PER_VIEW)
    total_weight = sum(source.weight for source in recipe.data)

    def cache_source(source_index: int) -> SampleGroup:
        source, scans = recipe.data[source_index], scan_sources[source_index]
        count = max(1, round(view_count * source.weight / total_weight))
        order = np.random.default_rng([recipe.seed, source_index]).permutation(len(scans.train))

        def cache_view(index: int) -> CachedSample:
            if index < count:
                points = scans.read_points(scans.train[order[index % len(order)]])
                rng = np.random.default_rng([recipe.seed, source_index, index])
                points = augment_points(points, banks, encoder, rng)
            else:
                points = scans.read_points(scans.validation[index - count])
            return _cache_range_image(cache_directory / f"{source_index}_{index}", points)

        indices = range(count + len(scans.validation))
        views = list(
            tqdm(map_in_workers(cache_view, indices), "caching", len(indices), disable=None)
        )
        return SampleGroup(source.path.name, source.weight, False, views[:count], views[count:])

    return [cache_source(index) for index in range(len(scan_sources))]


class ScanBatchSampler:
    def __init__(self, groups: list[SampleGroup], recipe: Recipe) -> None:
        self._samples = [sample for group in groups for sample in group.train]
        self._recipe = recipe
        self.teacher_channels: dict[ArrayName, int] = {}

    def sample_batch(self, step: int) -> Batch:
        """Return a batch that depends only on the seed and `step`, so that a run can resume."""
        rng = np.random.default_rng([self._recipe.seed, step, RANK])
        crops = [self._sample_crop(rng) for _ in range(self._recipe.batch)]
        return Batch(*(torch.tensor(np.stack(arrays)) for arrays in zip(*crops, strict=True)))

    def _sample_crop(self, rng: np.random.Generator) -> tuple[Pixels, Pixels]:
        sample, width = self._samples[rng.integers(len(self._samples))], self._recipe.crop[0]
        targets = sample.read_array("targets")
        labeled_columns = np.flatnonzero(targets.any(0))
        start = (rng.choice(labeled_columns) if len(labeled_columns) else 0) - rng.integers(width)
        columns = (start + np.arange(width))[:: rng.choice([-1, 1])] % COLUMNS
        image = sample.read_array("image")[:, columns]
        if rng.random() < INTENSITY_DROPOUT_PROBABILITY:
            image[..., 3] = (image[..., 3] > 0) * MISSING_NIR_VALUE
        return image, targets[:, columns]


def _collect_instances(source: _ScanSource, encoder: LabelEncoder) -> list[list[LabeledPoints]]:
    """Return one bank of objects for each class, so that rare ones are pasted as often as others.

    The background's bank is listed twice.
    """
    banks: dict[int, list[LabeledPoints]] = {l5_id: [] for l5_id in (*l5.MOVING, l5.BACKGROUND)}
    for sample in source.train[:MAX_INSTANCE_SCANS]:
        points = source.read_points(sample)
        for l5_id, bank in banks.items():
            bank += extract_objects(points, l5_id, encoder)
    return [bank for bank in (*banks.values(), banks[l5.BACKGROUND]) if bank]


def _cache_range_image(path_prefix: Path, points: LabeledPoints) -> CachedSample:
    scan = Scan(Cloud(points.xyz.T, points.intensity), Settings(), np.eye(4))
    indices = scan.range_image.point_indices
    targets = points.targets[scan.cloud_indices][indices] * (indices >= 0)
    sample = CachedSample(str(path_prefix), RANGE_IMAGE_SIZE, is_labeled=bool(targets.any()))
    sample.write_array("image", compute_range_features(scan))
    sample.write_array("targets", targets)
    return sample
