import subprocess
import sys

import cv2
import numpy as np
import onnx
import pytest
from PIL import Image

from warnav_perception.resources import get_share_directory


@pytest.fixture
def image_directory(tmp_path, real_images):
    (tmp_path / "in").mkdir()
    cv2.imwrite(str(tmp_path / "in/street.v2.png"), real_images[0])
    return tmp_path / "in"


def read_mask(path):
    return cv2.imread(str(path), cv2.IMREAD_UNCHANGED)


def test_segment_writes_masks_and_continues_after_unreadable_image(
    warnav, image_directory, tmp_path
):
    upright = Image.open(image_directory / "street.v2.png")
    exif = Image.Exif()
    exif[0x0112] = 6
    upright.rotate(90, expand=True).save(image_directory / "rotated.JPG", exif=exif, quality=98)
    (image_directory / "broken.jpg").write_bytes(
        (image_directory / "rotated.JPG").read_bytes()[:9000]
    )
    (image_directory / "notes.txt").write_text("not an image")
    cv2.imwrite(str(image_directory / "black.png"), np.zeros((90, 160), np.uint8))

    exit_code, _, stderr = warnav("segment", image_directory, "--out", tmp_path / "out")
    assert exit_code == 1
    assert "broken.jpg: The JPEG image is cut short" in stderr
    assert "1 of 4 files" in stderr
    mask = read_mask(tmp_path / "out/street.v2.png")
    assert mask.shape == upright.size[::-1]
    assert mask[-20, mask.shape[1] // 2] == 1
    assert np.mean(read_mask(tmp_path / "out/rotated.png") == mask) > 0.97
    assert "black.png: The camera is blind" in stderr
    assert not read_mask(tmp_path / "out/black.png").any()


def test_segment_rejects_unintended_overwrites(warnav, image_directory, tmp_path):
    assert (
        "replace the images"
        in warnav("segment", image_directory, "--out", image_directory, "--force")[2]
    )
    (tmp_path / "street.v2.png").write_text("earlier")
    assert "--force" in warnav("segment", image_directory, "--out", tmp_path)[2]
    (image_directory / "street.v2.jpg").touch()
    assert (
        "have the same output file"
        in warnav("segment", image_directory, "--out", tmp_path, "--force")[2]
    )
    assert (tmp_path / "street.v2.png").read_text() == "earlier"


@pytest.mark.slow
def test_segment_imports_no_torch_ros_or_telemetry(image_directory, tmp_path):
    script = (
        "import sys; from warnav_perception.cli.__main__ import main;"
        "assert not main(sys.argv[1:]);"
        "print(*(name for name, module in sys.modules.items() if module))"
    )
    command = [sys.executable, "-c", script, "segment", image_directory, "--out", tmp_path / "out"]
    module_names = set(
        subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    )
    assert "openvino" in module_names
    assert not module_names & {"torch", "transformers", "rclpy", "openvino_telemetry"}


def test_model_info_build_and_export_succeed(warnav, tmp_path):
    assert "576x320" in warnav("model", "info")[1]
    assert "ready on cpu" in warnav("model", "build", "--backend", "cpu")[1]
    assert warnav("model", "export", "--size", "96x64", "--out", tmp_path / "m.onnx")[0] == 0
    shape = onnx.load(tmp_path / "m.onnx").graph.input[0].type.tensor_type.shape
    assert [dimension.dim_value for dimension in shape.dim] == [1, 64, 96, 3]


def test_segment_does_not_overwrite_nir_images_with_force(warnav, tmp_path):
    for name in ("rgb", "nir"):
        (tmp_path / name).mkdir()
        cv2.imwrite(str(tmp_path / name / "a.png"), np.ones((8, 8), np.uint8))
    options = ["--sensor", "rgbn", "--nir", tmp_path / "nir", "--out", tmp_path / "nir", "--force"]
    exit_code, _, stderr = warnav("segment", tmp_path / "rgb", *options)
    assert (exit_code, "would replace the images" in stderr) == (1, True)


def test_segment_uses_lidar_model_for_clouds_with_fused_settings(warnav, tmp_path):
    np.random.default_rng(0).uniform((-9, -9, -2, 0), (9, 9, -1, 1), (500, 4)).astype("f4").tofile(
        tmp_path / "a.bin"
    )
    options = ["--sensor", "fused", "--set", f"model={get_share_directory() / 'models/warnav-b0'}"]
    assert warnav("segment", tmp_path / "a.bin", *options, "--out", tmp_path)[0] == 0
    assert (tmp_path / "a.label").stat().st_size == 4 * 500
