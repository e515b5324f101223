"""Limits on input size, and protection against path traversal, remote code and network access."""

import json
import os
import resource
import shutil
import socket
import struct
import subprocess
import sys
import zipfile
import zlib

import cv2
import numpy as np
import pytest
from memory_usage import measure_peak_memory_mb
from messages import read_topic

from warnav_perception.sensors.clouds import decode_cloud

WARNAV_COMMAND = [sys.executable, "-m", "warnav_perception.cli"]


def make_oversized_png(width, height):
    """Return a tiny PNG whose header declares `width` x `height` pixels."""

    def encode_chunk(chunk_type, content):
        return (
            struct.pack(">I", len(content))
            + chunk_type
            + content
            + struct.pack(">I", zlib.crc32(chunk_type + content))
        )

    header = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return (
        b"\x89PNG\r\n\x1a\n"
        + encode_chunk(b"IHDR", header)
        + encode_chunk(b"IDAT", zlib.compress(b"\0"))
        + encode_chunk(b"IEND", b"")
    )


@pytest.mark.slow
def test_oversized_input_is_rejected_before_allocation(drive, tmp_path):
    def run_with_memory_limit(*arguments):
        def limit_memory():
            resource.setrlimit(resource.RLIMIT_DATA, (800 << 20, 800 << 20))

        command = [*WARNAV_COMMAND, *map(str, arguments), "--out", str(tmp_path / "out")]
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
        result = subprocess.run(
            command, preexec_fn=limit_memory, env=environment, capture_output=True, text=True
        )
        assert (result.returncode, "Traceback" in result.stderr) == (1, False), result.stderr
        return result.stderr

    (tmp_path / "large.png").write_bytes(make_oversized_png(9000, 9000))
    (tmp_path / "huge.png").write_bytes(make_oversized_png(90_000, 90_000))
    with (tmp_path / "huge.bin").open("wb") as sparse_file:
        sparse_file.truncate(16 * 200_000_000)
    stderr = run_with_memory_limit("segment", tmp_path)
    assert (stderr.count("64,000,000"), stderr.count("10,000,000")) == (2, 1)
    assert "16,000,000" in run_with_memory_limit(
        "run", drive, "--set", "max_range=200", "--set", "resolution=0.01"
    )


@pytest.mark.slow
@pytest.mark.parametrize("input_type", ["image", "cloud"])
def test_segment_memory_scales_at_most_linearly_with_input_size(
    data, real_images, tmp_path, input_type
):
    scan = decode_cloud(read_topic(data / "drives/kitti_08", "/velodyne_points")[0]).points
    peak_memory_mb = []
    for scale in (0.01, 1, 10):
        path = tmp_path / f"{scale}.{'png' if input_type == 'image' else 'bin'}"
        if input_type == "image":
            size = np.multiply((1920, 1080), scale**0.5).astype(int)
            cv2.imwrite(str(path), cv2.resize(real_images[0], size))
        else:
            np.resize(scan, (int(scale * len(scan)), 3)).astype("<f4").tofile(path)
        measure_peak_memory_mb("segment", path, "--out", tmp_path / "warm_up")
        peak_memory_mb.append(measure_peak_memory_mb("segment", path, "--out", tmp_path / "out"))
    assert peak_memory_mb[2] - peak_memory_mb[0] < 10 * max(
        peak_memory_mb[1] - peak_memory_mb[0], 25
    )


def test_eval_prevents_path_traversal_from_archive(warnav, tmp_path):
    mask = cv2.imencode(".png", np.zeros((4, 4), np.uint8))[1].tobytes()
    with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
        for name in ("../" * 12 + f"{tmp_path}/relative.png", f"{tmp_path}/absolute.png"):
            archive.writestr(name, mask)
    warnav("eval", tmp_path / "export.zip")
    assert [path.name for path in tmp_path.iterdir()] == ["export.zip"]


def test_training_config_ignores_remote_code_options(tmp_path):
    pytest.importorskip("transformers")
    from warnav_perception.training.segformer import read_architecture

    remote_code_options = dict.fromkeys(
        ("auto_map", "attn_implementation", "_attn_implementation_internal"), "a/b"
    )
    (tmp_path / "config.json").write_text(
        json.dumps(remote_code_options | {"depths": [1, 1, 1, 1]})
    )
    assert read_architecture(tmp_path).keys() == {"depths"}


@pytest.mark.slow
def test_commands_open_no_network_socket(drive, tmp_path):
    pytest.importorskip("transformers")
    if not shutil.which("strace"):
        pytest.skip("needs strace")
    script = """
import socket, sys
from warnav_perception.cli.__main__ import main
drive, output_directory, listener_port = sys.argv[1:]
for command in (
    f"run {drive} --sensor fused --out {output_directory}/run",
    f"eval {drive} --html {output_directory}/report.html",
    f"simulate --stills 2 --image-size 96x64 --out {output_directory}/set",
    f"train {output_directory}/set --steps 1 --init warnav-b0 --out {output_directory}/model",
    f"segment {output_directory}/set/images/train --model {output_directory}/model"
    f" --out {output_directory}/masks",
):
    assert not main(command.split()), command
assert main(f"model build --backend cuda".split())
# A positive control, which shows that strace records a connection to the test's own listener.
socket.socket().connect(("127.0.0.1", int(listener_port)))
"""
    # Use a user's environment, without the variables that keep libraries offline during tests.
    offline_variables = (
        "HF_HUB_OFFLINE",
        "HF_HUB_DISABLE_TELEMETRY",
        "ORT_DISABLE_TELEMETRY",
        "CI",
    )
    environment = {
        name: value for name, value in os.environ.items() if name not in offline_variables
    }
    trace = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-e",
        "trace=connect,sendto,sendmsg",
        "-o",
        tmp_path / "trace",
    ]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        command = [*trace, sys.executable, "-c", script, drive, tmp_path, str(port)]
        subprocess.run(command, check=True, env=environment | {"HOME": str(tmp_path)})
    calls = [line for line in (tmp_path / "trace").read_text().splitlines() if "AF_INET" in line]
    assert len(calls) == 1, calls
    assert f"htons({port})" in calls[0]
