"""Arguments and output helpers shared by several commands, and their conversion to `Settings`."""

import argparse
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from warnav_perception.errors import ConfigError, DependencyError

if TYPE_CHECKING:
    from warnav_perception.settings import Settings

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"

# The `dest` of each flag of `add_settings_arguments` that sets the `Settings` field of that name.
SETTINGS_ARGUMENTS = (
    *("model", "size", "backend", "precision", "sensor"),
    *("image_topic", "camera_info_topic", "nir_topic", "depth_topic", "points_topic"),
    *("masks_topic", "odometry_topic", "tf_namespace"),
)


def add_command(
    commands: Commands, name: str, handler: Callable[[argparse.Namespace], None]
) -> argparse.ArgumentParser:
    """Add the subcommand `name`, and return its parser. Its help is the docstring of `handler`."""
    summary = (handler.__doc__ or "").partition("\n")[0]
    parser = commands.add_parser(name, help=summary, description=handler.__doc__)
    parser.set_defaults(handler=handler)
    return parser


def add_bag_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bag", type=Path, help="a bag directory, or an .mcap, .db3 or .bag file")


def add_output_arguments(parser: argparse.ArgumentParser, metavar: str = "DIR") -> None:
    """Add --out and --force."""
    parser.add_argument("--out", type=Path, required=True, metavar=metavar, help="the output path")
    parser.add_argument("--force", action="store_true", help="replace earlier results")


def add_settings_arguments(parser: argparse.ArgumentParser, include_topics: bool = False) -> None:
    """Add the flags that `load_settings` reads. `include_topics` adds those for a bag's topics."""
    add = parser.add_argument_group("settings").add_argument
    add("--config", type=Path, metavar="FILE", help="the node's parameter file")
    add("--model", help="a bundled model's name, a model directory or a Hugging Face id")
    add("--size", metavar="WxH", help="the network's input size")
    add("--backend", help="auto, tensorrt, cuda or cpu")
    add("--precision", help="auto, or fp32 to disable reduced precision")
    add("--sensor", help="rgb, rgbn, lidar or fused")
    if include_topics:
        add("--image-topic", metavar="TOPIC", help="the camera topic, if the bag has several")
        add("--camera-info-topic", metavar="TOPIC", help="the camera's calibration topic")
        add("--nir-topic", metavar="TOPIC", help="the NIR image topic, for --sensor rgbn")
        add("--depth-topic", metavar="TOPIC", help="a depth topic, registered to the camera")
        add("--points-topic", metavar="TOPIC", help="the LiDAR topic, if the bag has several")
        add("--masks", dest="masks_topic", metavar="TOPIC", help="use these L5 masks, not a model")
        add("--odometry-topic", metavar="TOPIC", help="the robot's pose, as nav_msgs/Odometry")
        add("--tf-namespace", metavar="NAME", help="the namespace of tf and tf_static, or /")
    add(
        "--set",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="any parameter, such as camera_height=1.2 or rear.size=320x192; may be repeated",
    )


def add_sensor_name_argument(parser: argparse.ArgumentParser) -> None:
    """Add --sensor-name, for a command that works on one sensor at a time."""
    parser.add_argument(
        "--sensor-name", default="", metavar="NAME", help="one of the names in cameras or lidars"
    )


def add_all_cameras_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--all-cameras", action="store_true", help="use every calibrated camera in the bag"
    )


def load_settings(args: argparse.Namespace) -> "Settings":
    """Return validated settings. --set overrides --config, and dedicated flags override both."""
    from warnav_perception.cli.settings_loading import merge_settings

    flag_values = {
        name: getattr(args, name)
        for name in SETTINGS_ARGUMENTS
        if getattr(args, name, None) is not None
    }
    return merge_settings(args.config, args.set, flag_values, getattr(args, "all_cameras", False))


def parse_image_size(args: argparse.Namespace, max_side: int = 32_000) -> tuple[int, int]:
    """Return --image-size as (width, height). Neither may exceed `max_side` pixels."""
    from warnav_perception.settings import parse_size

    try:
        return parse_size(args.image_size, max_side)
    except ValueError as error:
        raise ConfigError(f"--image-size cannot be '{args.image_size}': {error}.") from error


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Convert a failed import in the block to a WarnavError that names the `extra` to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise DependencyError(
            f"This command needs the module '{error.name}'. Install this package with its "
            f"[{extra}] extra."
        ) from error


def print_table(rows: list[list[str]], alignments: str) -> None:
    """Print `rows` in columns. `alignments` has "<" (left) or ">" (right) for each column."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = zip(row, alignments, widths, strict=True)
        print("  ".join(f"{cell:{alignment}{width}}" for cell, alignment, width in cells).rstrip())
