import os
import socket
import subprocess
import sys

import cv2
import numpy as np
import pytest
from checkpoints import TINY_CONFIG, save_checkpoint, save_dinov2_backbone
from safetensors.numpy import load_file
from toy_dataset import draw_scene, measure_accuracy

from warnav_perception.inference.model_directory import open_model
from warnav_perception.inference.segmenter import Segmenter
from warnav_perception.labels import l5
from warnav_perception.settings import Settings

torch = pytest.importorskip("torch")

from warnav_perception.training.batches import ImageBatchSampler  # noqa: E402
from warnav_perception.training.networks import create_network, normalize_images  # noqa: E402
from warnav_perception.training.recipe import Recipe  # noqa: E402


def have_equal_weights(*directories):
    first, second = (load_file(directory / "model.safetensors") for directory in directories)
    return all(np.array_equal(first[name], second[name]) for name in first)


def edit_recipe(directory, old_text, new_text):
    path = directory / "recipe.yaml"
    path.write_text(path.read_text().replace(old_text, new_text))


def test_train_learns_and_protects_existing_output(warnav, train_arguments, tmp_path):
    assert warnav(*train_arguments, "--steps", 60, "--out", tmp_path / "model")[0] == 0
    assert measure_accuracy(tmp_path / "model") > 0.85
    assert not (tmp_path / "model.training").exists()
    assert "--force" in warnav(*train_arguments, "--out", tmp_path / "model")[2]
    assert "other files" in warnav(*train_arguments, "--out", tmp_path / "set", "--force")[2]


@pytest.mark.slow
def test_recipe_overrides_class_table(warnav, train_arguments, tmp_path):
    edit_recipe(tmp_path, "{path: set}", "{path: set, l5: {Way: drivable, car: background}}")
    assert warnav(*train_arguments, "--steps", 60, "--out", tmp_path / "model")[0] == 0
    assert measure_accuracy(tmp_path / "model", [l5.BACKGROUND, l5.DRIVABLE, l5.BACKGROUND]) > 0.85


@pytest.mark.parametrize(
    ("override", "expected_error"),
    [("{lane: road}", "the class 'lane'"), ("{way: gravel}", "l5 is 'gravel'")],
)
def test_recipe_rejects_invalid_override(
    warnav, train_arguments, tmp_path, override, expected_error
):
    edit_recipe(tmp_path, "{path: set}", f"{{path: set, l5: {override}}}")
    assert expected_error in warnav(*train_arguments, "--out", tmp_path / "model")[2]


@pytest.mark.slow
def test_resumed_run_gives_same_weights(warnav, train_arguments, tmp_path, monkeypatch):
    save_dinov2_backbone(tmp_path / "teacher")
    edit_recipe(tmp_path, "batch:", "checkpoint_interval: 3\nbatch:")
    arguments = [*train_arguments, "--steps", 6, "--teacher", tmp_path / "teacher"]
    arguments += ["--unlabelled", tmp_path / "set/images/train"]
    monkeypatch.setattr("warnav_perception.training.teacher.MIN_HEAD_STEPS", 3)
    assert warnav(*arguments, "--out", tmp_path / "complete")[0] == 0

    def interrupt_at_step_4(self, step, sample_batch=ImageBatchSampler.sample_batch):
        if step == 4:
            raise KeyboardInterrupt
        return sample_batch(self, step)

    with monkeypatch.context() as patch:
        patch.setattr(ImageBatchSampler, "sample_batch", interrupt_at_step_4)
        assert warnav(*arguments, "--out", tmp_path / "resumed")[0] == 130
    assert not (tmp_path / "resumed").exists()
    assert "other options" in warnav(*arguments, "--seed", 1, "--out", tmp_path / "resumed")[2]
    assert "Resuming at step 3" in warnav(*arguments, "--out", tmp_path / "resumed")[2]
    assert have_equal_weights(tmp_path / "complete", tmp_path / "resumed")


@pytest.mark.slow
def test_worker_processes_give_same_weights_and_errors(
    warnav, train_arguments, tmp_path, monkeypatch
):
    for count in (0, 2):
        monkeypatch.setattr("warnav_perception.training.data_loader.WORKER_COUNT", count)
        assert warnav(*train_arguments, "--steps", 4, "--out", tmp_path / str(count))[0] == 0
    assert have_equal_weights(tmp_path / "0", tmp_path / "2")
    (tmp_path / "set/images/train/3.png").write_bytes(b"not an image")
    error = warnav(*train_arguments, "--out", tmp_path / "model")[2]
    assert "3.png" in error
    assert "Traceback" not in error


def test_model_inherits_adaptation_checksums(warnav, train_arguments, tmp_path):
    save_checkpoint(tmp_path / "start", warnav={"adapted_on": [7, 9]}, **TINY_CONFIG)
    assert warnav(*train_arguments, "--steps", 1, "--out", tmp_path / "model")[0] == 0
    assert open_model(str(tmp_path / "model")).config.warnav.adapted_on == [7, 9]


def test_time_limit_shortens_schedule(warnav, train_arguments, tmp_path):
    exit_code, output, _ = warnav(*train_arguments[:3], "--minutes", 0.002, "--out", tmp_path / "m")
    assert exit_code == 0
    assert int(output.split()[-2]) < 100


def test_train_deletes_no_foreign_directory(warnav, train_arguments, tmp_path):
    (tmp_path / "model.training").mkdir()
    (tmp_path / "model.training/notes.txt").write_text("user data")
    assert "other files" in warnav(*train_arguments, "--out", tmp_path / "model", "--force")[2]
    nested = ["--teacher", "any", "--save-teacher", tmp_path / "m/teacher", "--out", tmp_path / "m"]
    assert "outside --out" in warnav(*train_arguments, *nested)[2]


def test_initial_network_matches_transformers_with_or_without_nir(tmp_path):
    reference = save_checkpoint(tmp_path, l5.NAMES, **TINY_CONFIG)
    images = np.random.default_rng(0).integers(0, 256, (1, 64, 96, 4), np.uint8)
    expected = reference(normalize_images(images[..., :3].copy()).cpu()).logits
    for sensor, channel_count in (("rgb", 3), ("rgbn", 4)):
        recipe = Recipe(data=[{"path": "."}], init=str(tmp_path), sensor=sensor)
        inputs = normalize_images(images[..., :channel_count].copy()).cpu()
        assert torch.allclose(
            create_network(recipe, l5.NAMES).eval()(inputs)[0], expected, atol=1e-4
        )


@pytest.mark.slow
def test_rgbn_model_learns_object_visible_only_in_nir(warnav, train_arguments, tmp_path):
    arguments = [*train_arguments, "--sensor", "rgbn", "--steps", 80, "--out", tmp_path / "model"]
    assert "No dataset has NIR" in warnav(*arguments)[2]

    def draw_camouflaged_car(seed):
        image, labels = draw_scene(seed)
        image[labels == 2] = 92
        return image, np.where(labels == 2, 240, 40).astype(np.uint8), labels

    (tmp_path / "set/nir/train").mkdir(parents=True)
    for seed in range(8):
        for directory, pixels in zip(("images", "nir"), draw_camouflaged_car(seed), strict=False):
            cv2.imwrite(str(tmp_path / f"set/{directory}/train/{seed}.png"), pixels)
    assert warnav(*arguments)[0] == 0
    image, nir, labels = draw_camouflaged_car(99)
    segmenter = Segmenter(Settings(model=str(tmp_path / "model"), sensor="rgbn"))
    assert np.mean(segmenter(np.dstack([image, nir])).mask[labels == 2] == l5.VEHICLE) > 0.7


@pytest.mark.slow
def test_train_learns_l12_classes(warnav, train_arguments, tmp_path):
    arguments = [*train_arguments, "--classes", "l12", "--steps", 60, "--out", tmp_path / "model"]
    assert "l12 column" in warnav(*arguments)[2]
    table = "id,name,l5,l12\n0,sky,background,sky\n1,way,road,road\n2,van,vehicle,other vehicle\n"
    (tmp_path / "set/classes.csv").write_text(table)
    assert warnav(*arguments)[0] == 0
    scoring = ["eval", tmp_path / "set", "--split", "train", "--model", tmp_path / "model"]
    thresholds = ["--classes", "l12", "--fail-under", "sky.iou=0.7,other vehicle.recall=0.5"]
    assert warnav(*scoring, *thresholds)[0] == 0


@pytest.mark.slow
def test_backbone_teacher_exports_as_onnx_model(warnav, train_arguments, tmp_path):
    save_dinov2_backbone(tmp_path / "backbone")
    teacher = ["--teacher", tmp_path / "backbone", "--save-teacher", tmp_path / "teacher"]
    assert warnav(*train_arguments, *teacher, "--steps", 1, "--out", tmp_path / "model")[0] == 0
    assert measure_accuracy(tmp_path / "teacher") > 0.85


@pytest.mark.slow
def test_dinov2_segmenter_labels_images_for_student(warnav, train_arguments, tmp_path):
    save_dinov2_backbone(tmp_path / "backbone")
    teacher, student = tmp_path / "teacher", tmp_path / "student"
    backbone = ["--backbone", tmp_path / "backbone", "--steps", 60, "--out", teacher]
    assert warnav(*train_arguments[:3], *backbone)[0] == 0
    assert measure_accuracy(teacher) > 0.85

    # Now the labels exclude only pedestrians, so all else has to come from the teacher.
    partial_label = "background|road|drivable|vehicle"
    overrides = ", ".join(f"{name}: {partial_label}" for name in ("sky", "way", "car"))
    edit_recipe(tmp_path, "{path: set}", f"{{path: set, l5: {{{overrides}}}}}")
    assert warnav(*train_arguments, "--teacher", teacher, "--steps", 60, "--out", student)[0] == 0
    assert measure_accuracy(student) > 0.85


@pytest.mark.slow
def test_torchrun_processes_train_one_model(train_arguments, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    torchrun += ["--master-addr", "127.0.0.1", "--master-port", port, "-m", "warnav_perception.cli"]
    arguments = [*train_arguments, "--steps", 40, "--out", tmp_path / "model"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run([*torchrun, *map(str, arguments)], check=True, env=environment)
    assert measure_accuracy(tmp_path / "model") > 0.85


@pytest.mark.slow
def test_lidar_model_learns_from_simulated_scans(warnav, tmp_path):
    assert warnav("simulate", "--stills", 4, "--sensor", "lidar", "--out", tmp_path / "set")[0] == 0
    arguments = ["train", tmp_path / "set", "--steps", 25, "--out", tmp_path / "model"]
    assert "--sensor lidar" in warnav(*arguments)[2]
    assert warnav(*arguments, "--sensor", "lidar")[0] == 0
    thresholds = ["--model", tmp_path / "model", "--fail-under", "background.iou=0.7"]
    assert warnav("eval", tmp_path / "set", "--split", "train", *thresholds)[0] == 0
