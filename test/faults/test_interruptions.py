"""Commands that are killed, or that run out of disk space, must preserve earlier outputs."""

import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from warnav_perception.bags.reader import list_bag_files
from warnav_perception.files import write_atomically

WARNAV_COMMAND = [sys.executable, "-m", "warnav_perception.cli"]


def snapshot_files(directory):
    """Return the content of each file under `directory`, except for temporary files."""
    paths = (path for path in directory.rglob("*") if ".partial" not in str(path))
    return {path: path.read_bytes() for path in paths if path.is_file()}


@pytest.fixture
def rerun_arguments(warnav, drive, tmp_path):
    """Write a result with `warnav run`, and return arguments that would overwrite it."""
    arguments = ["run", str(drive), "--masks", "/truth/mask", "--out", str(tmp_path), "--force"]
    assert warnav(*arguments, "--set", "resolution=0.2")[0] == 0
    return arguments


@pytest.mark.slow
def test_killed_run_preserves_previous_output_and_input(warnav, rerun_arguments, drive, tmp_path):
    initial_files = snapshot_files(tmp_path) | snapshot_files(drive)
    with subprocess.Popen(
        [*WARNAV_COMMAND, *rerun_arguments, "--set", "resolution=0.02"]
    ) as process:
        while not list(tmp_path.glob(".partial-*/bag/*.mcap")):
            assert process.poll() is None
            time.sleep(0.005)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert snapshot_files(tmp_path) | snapshot_files(drive) == initial_files
    assert not list_bag_files(tmp_path)
    assert warnav(*rerun_arguments)[0] == 0


@pytest.mark.slow
@pytest.mark.parametrize("max_file_bytes", [5_000, 40_000])
def test_run_on_full_disk_fails_and_preserves_previous_output(
    rerun_arguments, tmp_path, max_file_bytes
):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))

    initial_files = snapshot_files(tmp_path)
    assert max(map(len, initial_files.values())) > max_file_bytes
    result = subprocess.run(
        [*WARNAV_COMMAND, *rerun_arguments],
        preexec_fn=limit_file_size,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    assert snapshot_files(tmp_path) == initial_files
    assert not list(tmp_path.glob(".partial-*"))


def test_write_atomically_restores_directory_when_interrupted(tmp_path, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    (model_directory := tmp_path / "model").mkdir()
    (model_directory / "weights").write_text("previous weights")
    monkeypatch.setattr(Path, "replace", raise_interrupt)
    with pytest.raises(KeyboardInterrupt), write_atomically(model_directory) as temporary_path:
        temporary_path.mkdir()
    assert (model_directory / "weights").read_text() == "previous weights"


@pytest.mark.slow
def test_killed_training_preserves_previous_model_and_resumes(warnav, tmp_path):
    pytest.importorskip("transformers")
    warnav("simulate", "--stills", 2, "--image-size", "96x64", "--out", tmp_path / "set")
    (tmp_path / "r.yaml").write_text(
        "data: [{path: set}]\nsize: 96x64\ncrop: 32x32\nbatch: 2\ncheckpoint_interval: 2\n"
    )
    train_arguments = [
        "train",
        "--recipe",
        str(tmp_path / "r.yaml"),
        "--out",
        str(tmp_path / "m"),
        "--force",
    ]
    assert warnav(*train_arguments, "--steps", 1)[0] == 0
    initial_files = snapshot_files(tmp_path / "m")
    with subprocess.Popen(
        [sys.executable, "-m", "warnav_perception.cli", *train_arguments]
    ) as process:
        while not (
            (tmp_path / "m.training/checkpoint.pt").exists()
            and list(tmp_path.glob("m.training/.partial-*/checkpoint.pt"))
        ):
            assert process.poll() is None
            time.sleep(0.002)
        process.kill()
    assert snapshot_files(tmp_path / "m") == initial_files
    exit_code, _, stderr = warnav(*train_arguments, "--steps", 12)
    assert (exit_code, "Resuming" in stderr) == (0, True)
