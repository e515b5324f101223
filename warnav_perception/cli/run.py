"""`warnav run`."""

import argparse
import logging

from warnav_perception.cli.options import (
    Commands,
    add_all_cameras_argument,
    add_bag_argument,
    add_command,
    add_output_arguments,
    add_settings_arguments,
    load_settings,
)

log = logging.getLogger(__name__)


def register_command(commands: Commands) -> None:
    parser = add_command(commands, "run", process_bag)
    add_bag_argument(parser)
    add_output_arguments(parser)
    add_settings_arguments(parser, include_topics=True)
    add_all_cameras_argument(parser)
    parser.add_argument(
        "--terrain", action="store_true", help="also record the terrain map, as a grid_map GridMap"
    )


def process_bag(args: argparse.Namespace) -> None:
    """Run the pipeline on a bag; write the node's topics and a preview video."""
    from warnav_perception.bags.run import BAG_NAME, VIDEO_NAME, run_bag

    statistics = run_bag(
        args.bag,
        args.out,
        load_settings(args),
        args.force,
        all_cameras=args.all_cameras,
        record_terrain=args.terrain,
    )
    for warning in statistics.warnings:
        log.warning("%s", warning)
    print(statistics)
    print(f"Wrote {args.out / BAG_NAME} and {args.out / VIDEO_NAME}.")
