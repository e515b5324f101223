"""The backend's API calls, against the oldest and newest supported NVIDIA bindings."""

import pytest

OLDEST_PACKAGES = pytest.param(("tensorrt-10", "cuda-12"), marks=pytest.mark.tensorrt_10)
NEWEST_PACKAGES = ("tensorrt-11", "cuda-13")

# This script uses no fakes. The `tensorrt` package is only an alias of its bindings.
NO_GPU_SCRIPT = """
import json, sys
sys.modules["tensorrt"] = __import__("tensorrt_bindings")
from warnav_perception.cli.__main__ import main
from warnav_perception.errors import WarnavError
from warnav_perception.inference.backends.tensorrt_runner import TensorRtBackend

build = ["model", "build", "--size", "64x64", "--precision", "fp32"]
results = [main([*build, "--backend", name]) for name in ("auto", "tensorrt")]
try:
    TensorRtBackend(b"", "fp32")
except WarnavError as error:
    results.append(str(error))
print(json.dumps(results))
"""


@pytest.fixture(scope="module", params=[OLDEST_PACKAGES, NEWEST_PACKAGES], ids="+".join)
def report(request, run_nvidia_python):
    return run_nvidia_python(request.param, "-m", "inference.gpu.bindings_probe")[0]


def test_backend_calls_match_binding_signatures(report):
    mixed_precisions = {"10.3.0": ["mixed fp16"], "11.5.0.63": []}[report["version"]]
    assert report["working precisions"] == ["fp16", "fp32", *mixed_precisions]
    assert report["parse error"].endswith("unsupported node")
    assert report["never called"] == ([] if mixed_precisions else ["set_flag"])


def test_probe_rejects_invalid_calls(report):
    expected = ["flag removed in 11", "property removed in 11"] * (report["version"] == "10.3.0")
    assert report["invalid calls accepted"] == expected


@pytest.mark.parametrize("packages", [OLDEST_PACKAGES, NEWEST_PACKAGES], ids="+".join)
@pytest.mark.slow
def test_missing_gpu_is_silent_for_auto_and_one_error_for_tensorrt(run_nvidia_python, packages):
    (auto_exit_code, tensorrt_exit_code, constructor_error), stderr = run_nvidia_python(
        packages, "-c", NO_GPU_SCRIPT
    )
    assert (auto_exit_code, tensorrt_exit_code) == (0, 1)
    info_line, error = stderr.splitlines()
    assert info_line.endswith("on cpu (OpenVINO, f32).")
    assert error.startswith("error: The backend 'tensorrt' cannot run here.")
    assert error.endswith(("there is no NVIDIA driver.", "CUDA detects no GPU."))
    assert constructor_error.startswith("TensorRT could not start")
