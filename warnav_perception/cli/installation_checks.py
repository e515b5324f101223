"""Installation checks for `warnav doctor`: libraries, backends, model outputs, ROS and DDS."""

import importlib
import importlib.metadata
import importlib.util
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from packaging.requirements import Requirement

from warnav_perception.cli.flags import format_error
from warnav_perception.errors import ConfigError, DependencyError, WarnavError
from warnav_perception.resources import get_cache_directory, get_share_directory

if TYPE_CHECKING:
    from warnav_perception.settings import Settings

LEVEL_OK, LEVEL_WARNING, LEVEL_ERROR = "ok", "note", "FAULT"  # as printed
# The environment variable that names a Fast DDS profile: before Kilted, and from Kilted on.
PROFILE_VARIABLES = ("FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE")
MIN_SEGMENT_BYTES = 16 << 20  # Fast DDS shared memory segment
MIN_FREE_SHARED_MEMORY_BYTES = 256 << 20
MIN_SOCKET_BUFFER_BYTES = 8 << 20  # for Cyclone DDS
RENDERER_PACKAGE = "mitsuba"  # which tools/install_libraries.py leaves out
REINSTALL_ADVICE = "Reinstall this package's dependencies."

Check: TypeAlias = Callable[[], Iterator[tuple[str, str]]]  # yields (level, message)


@dataclass(frozen=True)
class CheckResult:
    """One line of the report. The message of a warning or error includes the remedy."""

    level: str
    subject: str
    message: str


def run_checks(read_settings: Callable[[], "Settings"]) -> Iterator[CheckResult]:
    """Run every check, and yield each result as soon as it is known.

    Any library may be broken, so each is imported only by the check that needs it, and
    `read_settings` is called only after the libraries have been checked.
    """
    yield from _collect_results({"Libraries": _check_libraries, "Cache": _check_cache})
    try:
        settings = read_settings()
    except ImportError as error:
        raise DependencyError(f"{error}. {REINSTALL_ADVICE}") from error
    checks: dict[str, Check] = {
        **{name: partial(_check_backend, name, settings) for name in ("tensorrt", "cuda", "cpu")},
        "LiDAR": partial(_check_ground_segmentation, settings),
        "ROS": _check_ros,
        "DDS": _check_dds,
    }
    yield from _collect_results(checks)


def _collect_results(checks: dict[str, Check]) -> Iterator[CheckResult]:
    """Run `checks`, keyed by subject, and convert an expected exception into an error result."""
    for subject, check in checks.items():
        try:
            yield from (CheckResult(level, subject, message) for level, message in check())
        except WarnavError as error:
            yield CheckResult(LEVEL_ERROR, subject, format_error(error))
        except OSError as error:
            yield CheckResult(LEVEL_ERROR, subject, str(error))
        except ImportError as error:
            yield CheckResult(LEVEL_ERROR, subject, f"{error}. {REINSTALL_ADVICE}")


def _check_libraries() -> Iterator[tuple[str, str]]:
    import cv2

    versions = [f"Python {sys.version.split()[0]}"]
    for requirement in map(Requirement, importlib.metadata.requires("warnav_perception") or []):
        if requirement.marker and not requirement.marker.evaluate({"extra": ""}):
            continue
        name = requirement.name
        install_command = f"pip install '{name}{requirement.specifier}'"
        # A system OpenCV is as valid as pip's, but has no package metadata.
        is_opencv = name.startswith("opencv")
        try:
            version = cv2.__version__ if is_opencv else importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            if name == RENDERER_PACKAGE:
                advice = f"Only demo, simulate and adapt need it: {install_command}"
                yield LEVEL_WARNING, f"{name} is not installed. {advice}"
                continue
            yield LEVEL_ERROR, f"{name} is missing: {install_command}"
            continue
        if not requirement.specifier.contains(version, prereleases=True):
            yield LEVEL_ERROR, f"{name} is {version}: {install_command}"
        elif is_opencv or name in ("numpy", "onnx", "openvino", "rosbags"):
            versions.append(f"{'OpenCV' if is_opencv else name} {version}")
    yield LEVEL_OK, ", ".join(versions)


def _check_cache() -> Iterator[tuple[str, str]]:
    directory = get_cache_directory()
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
        yield LEVEL_OK, str(directory)
    except OSError as error:
        advice = "Startup will be slow; set XDG_CACHE_HOME."
        yield LEVEL_WARNING, f"{directory}: {error.strerror}. {advice}"


def _check_backend(name: str, settings: "Settings") -> Iterator[tuple[str, str]]:
    """Run each configured model on the backend `name`, and compare with its reference output."""
    from warnav_perception.inference.backends.base import BackendUnavailableError
    from warnav_perception.inference.backends.selection import RUNTIMES
    from warnav_perception.inference.self_test import check_reference_output
    from warnav_perception.inference.session import Network

    try:
        RUNTIMES[name](lambda _: b"", settings.threads, 1)
    except BackendUnavailableError as error:
        yield LEVEL_ERROR if settings.backend == name else LEVEL_WARNING, f"Not used: {error}."
        return
    settings = settings.replace_values({"backend": name})
    for config in dict.fromkeys(map(settings.get_model_config, settings.sensor_configs)):
        with closing(Network(config)) as network:
            status = check_reference_output(network)
            yield LEVEL_OK, f"{config.name} on {network.backend.name}: {status}."


def _check_ground_segmentation(settings: "Settings") -> Iterator[tuple[str, str]]:
    """Estimate the ground of a synthetic plane with one post, which runs Numba's kernels."""
    import numpy as np

    from warnav_perception.sensors.clouds import Cloud
    from warnav_perception.sensors.ranging.scan import Scan

    plane = np.mgrid[-8:8:0.2, -8:8:0.2, -1.5:-1].reshape(3, -1).T
    post = np.linspace((5, 5, -1.2), (5, 5, 0), 20)
    heights = Scan(Cloud(np.vstack([plane, post])), settings, extrinsics=None).heights
    if abs(np.median(heights)) > 0.01 or abs(heights.max() - 1.5) > 0.01:
        raise DependencyError(
            f"A synthetic post of 1.50 m is measured as {heights.max():.2f} m. Reinstall numba."
        )
    yield LEVEL_OK, "Numba's kernels detect a synthetic ground plane."


def _check_ros() -> Iterator[tuple[str, str]]:
    if not importlib.util.find_spec("rclpy"):
        advice = "The offline tools do not need ROS; for the node, source its setup.bash."
        yield LEVEL_WARNING, f"Not found. {advice}"
        return
    try:
        importlib.import_module("warnav_perception.ros.node")
    except ImportError as error:
        raise DependencyError(
            f"{error}. Run rosdep install, and use the Python of your ROS distribution."
        ) from error
    yield LEVEL_OK, f"The node loads on {os.environ.get('ROS_DISTRO', 'this rclpy')}."


def _check_dds() -> Iterator[tuple[str, str]]:
    """Check that the middleware's buffers are large enough for raw images and dense clouds."""
    if not importlib.util.find_spec("rclpy"):
        return
    if "cyclone" in os.environ.get("RMW_IMPLEMENTATION", ""):
        if int(Path("/proc/sys/net/core/rmem_max").read_text()) < MIN_SOCKET_BUFFER_BYTES:
            command = f"sysctl net.core.rmem_max={MIN_SOCKET_BUFFER_BYTES}"
            yield LEVEL_WARNING, f"Large images will be lost: {command}"
        return
    profile_paths = [Path(os.environ[name]) for name in PROFILE_VARIABLES if os.environ.get(name)]
    if missing_paths := [path for path in profile_paths if not path.is_file()]:
        raise ConfigError(
            f"There is no profile at {missing_paths[0]}. Correct {' or '.join(PROFILE_VARIABLES)}."
        )
    segment_sizes = (
        int(size)
        for path in profile_paths
        for size in re.findall(rb"<segment_size>\s*(\d+)", path.read_bytes())
    )
    if not any(size >= MIN_SEGMENT_BYTES for size in segment_sizes):
        variable = PROFILE_VARIABLES[os.environ.get("ROS_DISTRO", "") >= "kilted"]
        command = f"export {variable}={get_share_directory() / 'config/fastdds.xml'}"
        advice = f"In the environment of each driver: {command}"
        yield LEVEL_WARNING, f"Raw 1080p images and dense clouds will be lost. {advice}"
    elif shutil.disk_usage("/dev/shm").free < MIN_FREE_SHARED_MEMORY_BYTES:
        yield LEVEL_WARNING, "/dev/shm is nearly full. In Docker, raise --shm-size."
    else:
        yield LEVEL_OK, "The profile's segment_size is sufficient for large images and clouds."
