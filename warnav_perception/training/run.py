"""From a recipe to a model directory, through a work directory from which a stopped run resumes."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from warnav_perception.errors import (
    ConfigError,
    Option,
    OutputError,
)
from warnav_perception.files import (
    check_replaceable_directory,
    write_atomically,
    write_bytes_atomically,
)
from warnav_perception.inference.model_directory import open_model
from warnav_perception.labels import l5
from warnav_perception.labels.label_set import find_label_set
from warnav_perception.training.batches import ImageBatchSampler
from warnav_perception.training.device import IS_MAIN_PROCESS, broadcast_value, init_process_group
from warnav_perception.training.label_encoding import LabelEncoder
from warnav_perception.training.losses import SegmentationLoss
from warnav_perception.training.model_export import MODEL_FILES, save_model
from warnav_perception.training.networks import Network, create_network
from warnav_perception.training.objective import Objective
from warnav_perception.training.recipe import Recipe
from warnav_perception.training.replay import MODEL_PIXEL_COUNT, REPLAY_FILE, build_replay_buffer
from warnav_perception.training.sample_cache import SampleGroup
from warnav_perception.training.samples import load_images
from warnav_perception.training.scans import ScanBatchSampler, load_scans
from warnav_perception.training.segformer import SegformerSegmenter
from warnav_perception.training.teacher import HEAD_FILE, Teacher
from warnav_perception.training.teacher_export import TEACHER_FILES, export_teacher
from warnav_perception.training.trainer import Progress, run_training
from warnav_perception.training.validation import validate_network

log = logging.getLogger(__name__)

# The entries of the work directory.
CHECKPOINT_FILE, BEST_DIRECTORY, CACHE_DIRECTORY = "checkpoint.pt", "best", "samples"


def train_model(
    recipe: Recipe,
    output_directory: Path,
    force: bool = False,
    teacher_directory: Path | None = None,
) -> Progress:
    """Train by `recipe`. With `teacher_directory`, the teacher is also written, as ONNX."""
    if teacher_directory:
        is_inside = teacher_directory.resolve().is_relative_to(output_directory.resolve())
        if is_inside or not recipe.teacher:
            raise ConfigError(
                Option("teacher_directory"),
                " needs a ",
                Option("teacher"),
                ", and a directory outside ",
                Option("output_directory"),
                ".",
            )
        check_replaceable_directory(teacher_directory, TEACHER_FILES, force)
    # The models are loaded first, so that a wrong one fails before the slow part.
    encoder = LabelEncoder(find_label_set(recipe.classes))
    network = create_network(recipe, encoder.tree.names)
    teacher = Teacher(recipe.teacher, encoder) if recipe.teacher else None
    if teacher_directory and teacher and teacher.head.classify is None:
        raise ConfigError(
            f"{recipe.teacher} is already a model, so omit ", Option("teacher_directory"), "."
        )

    with init_process_group(), _open_work_directory(recipe, output_directory, force) as directory:
        load_samples = load_scans if recipe.sensor == "lidar" else load_images
        groups = load_samples(recipe, encoder, directory / CACHE_DIRECTORY)
        if teacher and IS_MAIN_PROCESS:
            torch.manual_seed(recipe.seed)
            _run_teacher(teacher, groups, directory / HEAD_FILE)
        broadcast_value()
        progress = _train_network(network, groups, encoder, recipe, directory)
        if IS_MAIN_PROCESS:
            if teacher:
                teacher.save_head(directory / BEST_DIRECTORY / HEAD_FILE)
            _save_replay_buffer(directory / BEST_DIRECTORY, groups)
            if teacher and teacher_directory:
                export_teacher(teacher, encoder.tree.names, recipe.size, teacher_directory)
            publish_model(directory / BEST_DIRECTORY, output_directory, force)
    return progress


def publish_model(model_directory: Path, output_directory: Path, force: bool) -> None:
    """Copy a finished model to `output_directory`, atomically."""
    check_replaceable_directory(output_directory, MODEL_FILES, force)  # hours may have passed
    with write_atomically(output_directory.resolve()) as temporary_path:
        shutil.copytree(model_directory, temporary_path)


@contextmanager
def _open_work_directory(recipe: Recipe, output_directory: Path, force: bool) -> Iterator[Path]:
    """Yield a directory beside `output_directory`, which remains only if the run is stopped."""
    output_directory = output_directory.resolve()
    check_replaceable_directory(output_directory, MODEL_FILES, force)
    directory = output_directory.with_name(f"{output_directory.name}.training")
    if IS_MAIN_PROCESS:
        # A resumed run may change these options. Any other change makes it a different run.
        variable_options = {"steps", "minutes", "checkpoint_interval", "compile"}
        identity = recipe.model_dump_json(exclude=variable_options).encode()
        if not (identity_path := directory / "recipe.json").exists():
            check_replaceable_directory(directory, set(), force)
        elif identity_path.read_bytes() != identity:
            if (directory / CHECKPOINT_FILE).exists() and not force:
                raise OutputError(
                    f"{directory} holds a run with other options. Pass ",
                    Option("force"),
                    " to drop it.",
                )
            shutil.rmtree(directory)
        write_bytes_atomically(identity_path, identity)
    broadcast_value()
    yield directory
    if IS_MAIN_PROCESS:
        shutil.rmtree(directory)


def _run_teacher(teacher: Teacher, groups: list[SampleGroup], head_path: Path) -> None:
    """Cache the teacher's outputs. A resumed run reuses its head and the outputs that it has."""
    groups = [group for group in groups if group.is_distilled]
    if not head_path.exists():
        teacher.fit_head(groups)
        teacher.save_head(head_path)
    teacher.load_head(head_path)
    samples = [sample for group in groups for sample in group.train]
    teacher.label_samples([sample for sample in samples if not sample.has_array("teacher_logits")])
    log.info("The teacher has labelled %d images.", len(samples))


def _save_replay_buffer(model_directory: Path, groups: list[SampleGroup]) -> None:
    """Add a replay buffer to a model of the kind that `warnav adapt` keeps the classifier of."""
    model = open_model(str(model_directory))
    if model.sensor == "rgb" and not model.is_dinov2 and tuple(model.class_names) == l5.NAMES:
        network = SegformerSegmenter("rgb", l5.NAMES, model)
        buffer = build_replay_buffer(network, groups, model.input_size, MODEL_PIXEL_COUNT)
        buffer.save_file(model_directory / REPLAY_FILE)


def _train_network(
    network: Network,
    groups: list[SampleGroup],
    encoder: LabelEncoder,
    recipe: Recipe,
    work_directory: Path,
) -> Progress:
    """Train `network`, keeping the best model so far in the work directory."""
    is_lidar = recipe.sensor == "lidar"
    sampler = (
        ScanBatchSampler(groups, recipe) if is_lidar else ImageBatchSampler(groups, recipe, encoder)
    )
    # In a scan a person is a few returns, which the penalty on false pedestrians would outweigh.
    loss = SegmentationLoss(encoder, not is_lidar, recipe.class_weights)
    torch.manual_seed(recipe.seed)
    objective = Objective(network, loss, sampler.teacher_channels.get("teacher_features", 0))
    splits = [group.validation for group in groups if group.validation]
    if recipe.validated and not splits:
        log.warning("There are too few images for a validation split, so training images serve.")
        splits = [[sample for group in groups for sample in group.train if sample.is_labeled]]

    def save_if_best(progress: Progress) -> None:
        validation, score = None, progress.best
        if recipe.validated:
            validation = validate_network(network, splits, encoder, recipe)
            log.info(
                "Validation: mIoU %.3f; worst source: false-free %.3f, person recall %.2f.",
                *(validation.miou, validation.false_free, validation.person_recall),
            )
            score = validation.compute_score(recipe)
        if score >= progress.best:
            progress.best = score
            best_directory = work_directory / BEST_DIRECTORY
            save_model(network, best_directory, recipe, encoder, validation, progress.step)

    return run_training(
        objective, sampler.sample_batch, recipe, work_directory / CHECKPOINT_FILE, save_if_best
    )
