"""`warnav simulate`."""

import argparse

from warnav_perception.cli.options import (
    Commands,
    add_command,
    add_output_arguments,
    parse_image_size,
)
from warnav_perception.errors import ConfigError


def register_command(commands: Commands) -> None:
    parser = add_command(commands, "simulate", run_simulation)
    add_output_arguments(parser)
    add = parser.add_argument
    add("--seed", type=int, default=0, help="seeds the scene, lighting and sensors (0)")
    add("--weather", choices=("clear", "fog", "dusk"), help="(clear; mixed with --stills)")
    add("--seconds", type=float, default=10, help="duration at 10 Hz, up to 18 (10)")
    add("--image-size", default="640x360", metavar="WxH", help="the camera's image size (640x360)")
    add("--camera-only", action="store_true", help="omit NIR, depth and LiDAR")
    add(
        "--features",
        metavar="LIST",
        help="comma-separated: tilt, non-repeating, sweep, dust, mast, ledges, trenches, grass, "
        "drift; or all, or random (none)",
    )
    add("--stills", type=int, metavar="N", help="write N labelled training samples, not a bag")
    add("--sensor", choices=("rgb", "rgbn", "lidar"), default="rgb", help="for --stills (rgb)")


def run_simulation(args: argparse.Namespace) -> None:
    """Write a bag of a simulated drive, with sensors, transforms and ground truth."""
    from warnav_perception.bags.writer import check_bag_replaceable
    from warnav_perception.files import check_replaceable_directory
    from warnav_perception.simulation import dataset_export, drive

    image_size = parse_image_size(args, max_side=4096)
    if not 0 < args.seconds <= drive.MAX_DURATION_S:
        raise ConfigError(
            f"--seconds must be above 0 and at most {drive.MAX_DURATION_S:g}, "
            f"and got {args.seconds:g}."
        )
    if args.seed < 0:
        raise ConfigError(f"--seed must be 0 or more, and got {args.seed}.")
    if args.stills is not None and args.stills < 1:
        raise ConfigError(f"--stills must be 1 or more, and got {args.stills}.")
    extra_sensors = () if args.camera_only else drive.EXTRA_SENSORS
    features = tuple(args.features.replace(",", " ").split()) if args.features else ()
    config = drive.SimulationConfig(
        args.seed, args.weather, args.seconds, image_size, extra_sensors, features
    )
    output_directory = args.out.resolve()
    if args.stills:
        is_earlier_export = (output_directory / dataset_export.MARKER_FILE_NAME).exists()
        replaceable_names = dataset_export.OUTPUT_NAMES if is_earlier_export else set()
        check_replaceable_directory(output_directory, replaceable_names, args.force)
        dataset_export.export_dataset(config, args.stills, output_directory, args.sensor)
        print(f"Wrote {args.stills} simulated stills to {args.out}.")
    else:
        check_bag_replaceable(output_directory, args.force)
        frame_count = drive.simulate_drive(config, output_directory)
        print(f"Wrote {frame_count} simulated frames to the bag {args.out}.")
