"""Backward compatibility: the examples and files of release 0.1.0, as stored, must keep working."""

import json
import re
import shlex
import shutil
from pathlib import Path

import cv2
import layouts
import numpy as np
import pytest
from checkpoints import TINY_CONFIG, save_checkpoint
from messages import get_pixels, read_topic

from warnav_perception.cli.__main__ import make_parser
from warnav_perception.evaluation.ground_truth import format_stamp
from warnav_perception.inference.backends.verification import create_test_image
from warnav_perception.labels.label_set import find_label_set
from warnav_perception.messages import read_header
from warnav_perception.parameter_file import read_parameter_file
from warnav_perception.sensors.clouds import decode_cloud
from warnav_perception.settings import make_settings

RELEASE_DIRECTORY = Path(__file__).parent / "stored/release_0.1.0"
CODE_BLOCKS = re.findall(
    r"(\S+)\n```(\w+)\n(.*?)```", (RELEASE_DIRECTORY / "examples.md").read_text(), re.S
)
HUB_MODEL = "nvidia/segformer-b0-finetuned-cityscapes-1024-1024"
# Appended to each command that has the key as an argument, to shorten it or to run it with no GPU.
APPENDED_ARGUMENTS = {
    "simulate": ["--seconds", "0.2", "--image-size", "96x64"],
    "--stills": ["--stills", "2"],
    "train": ["--steps", "1"],
    "bench": ["--frames", "1"],
    "tensorrt": ["--backend", "cpu"],
}
# Commands with these arguments take minutes or need the training data, so they are only parsed.
PARSED_ONLY_ARGUMENTS = {"adapt", "--recipe", "demo"}


def get_code_blocks(language):
    return [
        (page, code) for page, block_language, code in CODE_BLOCKS if block_language == language
    ]


def split_commands(code):
    """Return the arguments of each `warnav` command in the shell script `code`."""
    lines = re.split(r"\n|&&", code.replace("\\\n", "").replace("$B0", HUB_MODEL))
    commands = (shlex.split(line, comments=True) for line in lines)
    return [command[1:] for command in commands if command[:1] == ["warnav"]]


@pytest.fixture(scope="module")
def example_inputs(tmp_path_factory, drive):
    """A directory with a small input for each path that the example commands read."""
    root, masks = tmp_path_factory.mktemp("examples"), layouts.make_l5_masks(shape=(64, 96))
    (root / "my_bag").symlink_to(drive)
    shutil.copy(RELEASE_DIRECTORY / "navigability.yaml", root / "my_robot.yaml")
    truth = {
        format_stamp(read_header(message).stamp): get_pixels(message)
        for message in read_topic(drive, "/truth/mask")
    }
    layouts.write_masks(root / "my_labels", truth)
    shutil.make_archive(root / "export", "zip", layouts.write_cvat(root / "cvat", truth))
    for directory in ("photos", "rgb", "nir"):
        layouts.write_image(root / directory / "a.png", masks["a"])
    points = decode_cloud(read_topic(drive, "/lidar/points")[0]).points
    layouts.write_file(root / "scans/a.bin", np.pad(points, ((0, 0), (0, 1))).tobytes())
    for split in ("train", "test"):
        layouts.write_generic_dataset(root / "my_set", masks, split)
        layouts.write_masks(
            root / "my_set/nir" / split, {name: 50 * mask for name, mask in masks.items()}
        )

    save_checkpoint(root / HUB_MODEL, **TINY_CONFIG)
    save_checkpoint(root / "my_model", **TINY_CONFIG)
    save_checkpoint(root / "my_l12_model", find_label_set("l12").tree.names, **TINY_CONFIG)
    layouts.write_cityscapes(root / "cityscapes", {"a": masks["a"]})
    layouts.write_cvat(root / "WarNav/Test_annotation", {"a": masks["a"]})
    layouts.write_file(root / "WarNav/test_dataset_selection.txt", "a.jpg\n")
    layouts.write_image(root / "dattalion/a.jpg", masks["a"])
    layouts.write_rugd(root / "rugd", masks)
    layouts.write_idd_aw(root / "idd_aw", masks)
    ground_masks = layouts.make_l5_masks(values=(0, 1, 2))
    layouts.write_wildscenes2d(root / "WildScenes", ground_masks)
    layouts.write_wildscenes3d(root / "WildScenes", ground_masks)
    layouts.write_masks(root / "level3_ids", {name: 0 * mask for name, mask in masks.items()})
    layouts.write_masks(root / "masks", ground_masks)
    for name, mask in ground_masks.items():
        layouts.write_file(root / f"labels/{name}.label", mask.astype("<u4").tobytes())
    return root


def test_every_released_command_parses():
    commands = [command for _, code in get_code_blocks("bash") for command in split_commands(code)]
    assert len(commands) == 43
    assert all(callable(make_parser().parse_args(command).handler) for command in commands)


@pytest.mark.slow
@pytest.mark.parametrize(
    "code",
    [
        pytest.param(code, id=page)
        for page, code in get_code_blocks("bash")
        if not all(PARSED_ONLY_ARGUMENTS & {*command} for command in split_commands(code))
    ],
)
def test_released_commands_succeed(warnav, example_inputs, tmp_path, monkeypatch, code):
    commands = [
        command for command in split_commands(code) if not PARSED_ONLY_ARGUMENTS & {*command}
    ]
    outputs = {
        Path(command[command.index("--out") + 1]).name for command in commands if "--out" in command
    }
    for path in example_inputs.iterdir():
        if path.name not in outputs:
            (tmp_path / path.name).symlink_to(path)
    monkeypatch.chdir(tmp_path)
    for command in commands:
        appended = [part for argument in command for part in APPENDED_ARGUMENTS.get(argument, [])]
        exit_code, stdout, stderr = warnav(*command, *appended)
        # Whether a gate passes depends on the bundled weights.
        assert exit_code == 0 or "The gate failed" in stderr, (command, stdout, stderr)
        assert stdout
        assert "--out" not in command or Path(command[command.index("--out") + 1]).exists()


@pytest.mark.slow
def test_released_python_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cv2.imwrite("street.jpg", create_test_image((320, 180)))
    masks = list(layouts.make_l5_masks(values=(0, 1, 2)).values())
    variables = {"truths": masks, "predictions": masks}
    for _, code in get_code_blocks("python"):
        exec(code, variables)
    assert variables["scores"].wmiou == 1
    assert variables["found"].mask.shape == variables["found"].confidence.shape == (180, 320)


def test_released_parameter_files_keep_every_value_and_one_flat_camera(tmp_path):
    ((_, nav2_example),) = get_code_blocks("yaml")
    (tmp_path / "example.yaml").write_text(nav2_example)
    for path in (*RELEASE_DIRECTORY.glob("*.yaml"), tmp_path / "example.yaml"):
        values = read_parameter_file(path)
        settings = make_settings(values)
        assert values
        assert settings.model_dump().items() >= values.items()
        assert [(sensor.is_named, sensor.stream.topic) for sensor in settings.sensor_configs] == [
            (False, "/camera/image_raw")
        ]


def test_released_run_result_is_scored_and_reproduced(warnav, tmp_path):
    recording = RELEASE_DIRECTORY / "run_result.mcap"
    assert warnav("eval", recording, "--json", tmp_path / "r.json")[0] == 0
    result = json.loads((tmp_path / "r.json").read_text())
    assert (result["frames"], result["miou"]) == (2, 1)

    parameters = {"navigability": {"ros__parameters": result["inputs"][0]["settings"]}}
    (tmp_path / "p.yaml").write_text(json.dumps(parameters))
    assert (
        warnav("run", recording, "--config", tmp_path / "p.yaml", "--out", tmp_path / "out")[0] == 0
    )
    for topic in ("/navigability/mask", "/navigability/heartbeat"):
        expected, actual = (
            [(message.header, bytes(message.data)) for message in read_topic(bag, topic)]
            for bag in (recording, tmp_path / "out/bag")
        )
        assert actual == expected != []
