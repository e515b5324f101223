import os
import sys
import tempfile
from pathlib import Path

import pytest

LOOPBACK_PROFILE = str(Path(__file__).parent / "ros" / "loopback.xml")
TEMPORARY_DIRECTORY = tempfile.TemporaryDirectory(prefix="warnav-test-")

# These are set before any library reads them, and every subprocess of a test inherits them.
os.environ.update(
    FASTRTPS_DEFAULT_PROFILES_FILE=LOOPBACK_PROFILE,  # Jazzy's name for it
    FASTDDS_DEFAULT_PROFILES_FILE=LOOPBACK_PROFILE,
    ROS_DOMAIN_ID=os.getenv("WARNAV_TEST_DOMAIN", str(1 + os.getpid() % 70)),
    ROS_LOG_DIR=TEMPORARY_DIRECTORY.name,
    XDG_CACHE_HOME=TEMPORARY_DIRECTORY.name,
    HF_HOME=str(Path(TEMPORARY_DIRECTORY.name) / "hub"),
    HF_HUB_OFFLINE="1",
    OMP_WAIT_POLICY="passive",  # spinning threads make torch ten times slower on a busy machine
    ORT_DISABLE_TELEMETRY="1",
    PYTHONPATH=os.pathsep.join(
        filter(None, [str(Path(__file__).parents[1]), os.getenv("PYTHONPATH")])
    ),
)


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail on a skip, except in GPU tests")
    parser.addoption("--slow", action="store_true", help="run the slow tests too")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--slow"):
        config.hook.pytest_deselected(items=[item for item in items if "slow" in item.keywords])
        items[:] = [item for item in items if "slow" not in item.keywords]


def pytest_runtest_setup(item):
    if item.get_closest_marker("tensorrt_10") and sys.version_info >= (3, 13):
        pytest.skip("TensorRT 10.3 needs Python 3.12 or earlier")


def _fail_if_skipped(report, node):
    if (
        report.skipped
        and node.config.getoption("--no-skips")
        and not node.get_closest_marker("gpu")
    ):
        report.outcome, report.longrepr = "failed", f"skipped under --no-skips: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _fail_if_skipped((yield), item)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _fail_if_skipped((yield), collector)


@pytest.fixture(scope="session", autouse=True)
def _fill_kernel_cache():
    """Compile the kernels first, so that no test's timeout includes that."""
    from warnav_perception.warm_up import warm_up_kernels

    warm_up_kernels(has_camera=True, has_range_sensor=True)


@pytest.fixture(scope="session")
def data():
    """The directory of real images and bags."""
    if not os.getenv("WARNAV_DATA"):
        pytest.skip("set WARNAV_DATA to the directory of real images and bags")
    return Path(os.environ["WARNAV_DATA"]).resolve()


@pytest.fixture(scope="session")
def real_images(data):
    """Every hundredth test image of three real datasets."""
    from warnav_perception.sensors.image_files import list_image_files, read_image

    directories = [
        data / "camera" / name / "images" / "test" for name in ("camvid", "ycor", "idd_lite")
    ]
    return [
        read_image(path) for directory in directories for path in list_image_files(directory)[::100]
    ]


@pytest.fixture
def warnav(capsys):
    """A function that runs the CLI in-process, and returns the exit code, stdout and stderr."""
    from warnav_perception.cli.__main__ import main

    def run_command(*arguments):
        capsys.readouterr()
        exit_code = main([str(argument) for argument in arguments])
        return exit_code, *capsys.readouterr()

    return run_command


@pytest.fixture(scope="session")
def drive(tmp_path_factory):
    """The path of a short simulated bag with every sensor."""
    from warnav_perception.cli.__main__ import main

    output_directory = tmp_path_factory.mktemp("simulated") / "drive"
    options = ["--seed", "2", "--seconds", "0.6", "--image-size", "320x180"]
    assert main(["simulate", "--out", str(output_directory), *options]) == 0
    return output_directory


@pytest.fixture(scope="session")
def rgbn_model(tmp_path_factory):
    """The directory of a four-channel (RGB and NIR) model with random weights."""
    from checkpoints import TINY_CONFIG, save_checkpoint

    path = tmp_path_factory.mktemp("rgbn")
    save_checkpoint(path, num_channels=4, warnav={"input_size": [160, 96]}, **TINY_CONFIG)
    return path


@pytest.fixture(scope="session")
def kitti_run(data, tmp_path_factory):
    """The output directory of `warnav run` on the KITTI bag."""
    from warnav_perception.cli.__main__ import main

    output_directory = tmp_path_factory.mktemp("kitti")
    options = ["--sensor", "rgb", "--out", str(output_directory)]
    assert main(["run", str(data / "drives/kitti_08"), *options]) == 0
    return output_directory
