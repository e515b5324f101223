import importlib.metadata
import shutil

import pytest
from safetensors.numpy import load_file, save_file

from warnav_perception.resources import get_share_directory


def find_line(stdout, subject):
    return next(line for line in stdout.splitlines() if line[6:].startswith(subject))


def test_doctor_passes_on_valid_installation(warnav):
    exit_code, stdout, _ = warnav("doctor", "--sensor", "fused")
    assert exit_code == 0, stdout
    assert stdout.count("on cpu") == 2
    assert find_line(stdout, "cpu").endswith("its output matches the reference output.")
    assert find_line(stdout, "LiDAR").startswith("ok")


def test_doctor_fails_on_model_sensor_mismatch(warnav):
    exit_code, stdout, _ = warnav("doctor", "--sensor", "rgbn")
    assert exit_code == 1
    assert "takes three channels" in find_line(stdout, "cpu")


def test_doctor_detects_modified_weights(warnav, tmp_path):
    weights_path = (
        shutil.copytree(get_share_directory() / "models/warnav-b0", tmp_path / "m")
        / "model.safetensors"
    )
    tensors = load_file(weights_path)
    tensors["decode_head.classifier.weight"] = -tensors["decode_head.classifier.weight"]
    save_file(tensors, weights_path)
    exit_code, stdout, _ = warnav("doctor", "--model", tmp_path / "m")
    assert exit_code == 1
    assert "of its reference output" in find_line(stdout, "cpu")


def test_doctor_reports_outdated_library_with_install_command(warnav, monkeypatch):
    original_version = importlib.metadata.version
    monkeypatch.setattr(
        importlib.metadata,
        "version",
        lambda name: "0.9" if name == "rosbags" else original_version(name),
    )
    exit_code, stdout, _ = warnav("doctor")
    assert exit_code == 1
    assert "rosbags is 0.9: pip install 'rosbags>=" in stdout


@pytest.mark.slow
def test_doctor_checks_dds_profile(warnav, monkeypatch):
    pytest.importorskip("rclpy", reason="needs ROS 2: .ci/install-ros")
    monkeypatch.delenv("FASTDDS_DEFAULT_PROFILES_FILE")
    monkeypatch.setenv("FASTRTPS_DEFAULT_PROFILES_FILE", "")
    assert "config/fastdds.xml" in find_line(warnav("doctor")[1], "DDS")
    monkeypatch.setenv(
        "FASTRTPS_DEFAULT_PROFILES_FILE", str(get_share_directory() / "config/fastdds.xml")
    )
    assert "will be lost" not in find_line(warnav("doctor")[1], "DDS")
