"""Closed-loop benchmark: a path planner drives through simulated scenes using only a costmap.

The variant selects the camera's labels. masks: ground truth masks. model: the bundled model. warp:
the usual baseline in place of the pipeline, inverse perspective mapping of each ground truth mask,
which keeps the latest observation of each cell. A LiDAR always uses the bundled model. The planner
treats costs as Nav2 does with config/nav2.yaml.
"""

import argparse
import os
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import dataclass, field
from multiprocessing import get_context
from pathlib import Path

import cv2
import drjit
import numba
import numpy as np
import tcod.path

from warnav_perception.errors import ConfigError, WarnavError
from warnav_perception.evaluation.costmaps import count_cells, summarize_cell_counts
from warnav_perception.files import write_bytes_atomically
from warnav_perception.geometry.transforms import invert_pose, transform_points
from warnav_perception.labels import l5
from warnav_perception.mapping.grid import LETHAL, UNKNOWN, Costmap, GridGeometry
from warnav_perception.messages import NANOSECONDS, Header
from warnav_perception.parameter_file import read_parameter_file
from warnav_perception.pipeline import CameraFrame, Cloud, LidarFrame, Pipeline
from warnav_perception.resources import get_share_directory
from warnav_perception.settings import Settings
from warnav_perception.simulation.drive import (
    CLASS_COSTS,
    START_STAMP_NS,
    DriveSimulator,
    SimulationConfig,
)
from warnav_perception.simulation.features import FEATURES, check_features
from warnav_perception.simulation.ground import (
    BOUNDS_MAX,
    BOUNDS_MIN,
    CRATER,
    ROUTE_LENGTH,
    TEXEL_SIZE,
    sample_raster,
)
from warnav_perception.simulation.weather import WEATHER_CONDITIONS
from warnav_perception.simulation.world import World

ROBOT_RADIUS, FOOTPRINT_PADDING, INFLATION_RADIUS = 0.4, 0.2, 1.5  # m, as in Nav2
COST_SCALING_FACTOR, COST_WEIGHT, UNKNOWN_COST = 3.0, 8, 98
CONTROL_PERIOD, LINEAR_SPEED, MAX_YAW_RATE = 0.25, 1.4, 1.2  # s, m/s, rad/s
LOOKAHEAD_DISTANCE, GOAL_TOLERANCE = 0.8, 1.0  # m
MAX_HEADING_ERROR = 0.35  # rad; with a larger error, the robot rotates in place
REPLAN_COST_RATIO = 1.15  # a path is replaced when its cost exceeds the optimum by this ratio
TIMEOUT = 80  # s
CARDINAL_LENGTH, DIAGONAL_LENGTH = 5, 7  # integer lengths of a step between neighboring cells
UNREACHABLE = np.iinfo(np.int32).max  # the path cost of a cell that has no path
GOAL_REACHED = "reached the goal"
VARIANTS = {"rgb": ["masks", "model", "warp"], "lidar": ["model"], "fused": ["masks", "model"]}
NAV2_PARAMETERS = read_parameter_file(get_share_directory() / "config/nav2.yaml")
MASK_SIZE, IMAGE_SIZE = (400, 224), (576, 320)
RESOLUTION = 0.1  # m per cell of the planning grid
GRID_SIZE = tuple(np.round((BOUNDS_MAX - BOUNDS_MIN) / RESOLUTION).astype(int))  # columns, rows
CELL_CENTERS = BOUNDS_MIN + (np.dstack(np.meshgrid(*map(np.arange, GRID_SIZE))) + 0.5) * RESOLUTION
# The x and y offsets from the robot at which clearance is measured, in m.
CLEARANCE_OFFSETS = np.mgrid[-1.5:1.5:TEXEL_SIZE, -1.5:1.5:TEXEL_SIZE].reshape(2, -1).T


class PipelineMapper:
    """Builds costmaps with the pipeline, from scans and from images or ground truth masks."""

    def __init__(
        self, simulator: DriveSimulator, sensor: str, use_model: bool, **settings: object
    ) -> None:
        self._simulator, self._sensor, self._use_model = simulator, sensor, use_model
        self._pipeline = Pipeline(
            Settings(
                sensor=sensor,
                masks_topic="" if use_model or sensor == "lidar" else "m",
                threads=1,
                lethal_shadow_within=NAV2_PARAMETERS["lethal_shadow_within"],
                **settings,
            )
        )

    def update_costmap(self) -> Costmap:
        """Render each sensor's frame at the robot's pose, and return the updated costmap."""
        if self._sensor != "lidar":
            costmap = self._pipeline.process_image(self._render_camera_frame())[1]
        if self._sensor != "rgb":
            costmap = self._pipeline.process_scan(self._render_lidar_frame())[1]
        return costmap

    def _render_camera_frame(self) -> CameraFrame:
        simulator, platform = self._simulator, self._simulator.platform
        camera_pose, image, mask = simulator.pose @ platform.camera_extrinsics, None, None
        if self._use_model:
            view = simulator.renderer.render_view(platform.camera, camera_pose)
            image = simulator.weather.render_color(view, np.random.default_rng(simulator.stamp_ns))
        else:
            mask = simulator.renderer.render_mask(platform.camera, camera_pose)
        return CameraFrame(
            stamp_ns=simulator.stamp_ns,
            image=image,
            mask=mask,
            intrinsics=platform.camera,
            extrinsics=platform.camera_extrinsics,
            robot_pose=simulator.odometry_pose,
        )

    def _render_lidar_frame(self) -> LidarFrame:
        simulator, scan = self._simulator, self._simulator.render_scan()
        body_velocity = simulator.velocity.reshape(2, 3) @ simulator.pose[:3, :3]
        return LidarFrame(
            stamp_ns=simulator.stamp_ns,
            cloud=Cloud(scan.points.astype(np.float32), scan.intensity, times=scan.times),
            extrinsics=simulator.platform.lidar_extrinsics,
            robot_pose=simulator.odometry_pose,
            twist=body_velocity.ravel(),
        )


class InversePerspectiveMapper:
    """The baseline: projects ground truth masks onto the robot's ground plane."""

    def __init__(self, simulator: DriveSimulator) -> None:
        self._simulator = simulator
        self._cells = np.full((GRID_SIZE[0], GRID_SIZE[0]), UNKNOWN, np.int8)

    def update_costmap(self) -> Costmap:
        """Render a mask at the robot's pose, and overwrite the cells that are in view."""
        simulator, pose = self._simulator, self._simulator.odometry_pose
        camera, extrinsics = simulator.platform.camera, simulator.platform.camera_extrinsics
        mask = simulator.renderer.render_mask(camera, simulator.pose @ extrinsics)
        base_xy = (CELL_CENTERS - pose[:2, 3]) @ np.linalg.inv(pose[:2, :2]).T
        base_points = np.dstack([base_xy, 0 * base_xy[..., 0]])
        camera_points = transform_points(base_points, invert_pose(extrinsics))
        columns, rows = np.round(camera.project(camera_points.T)).transpose(0, 2, 1)
        width, height = camera.size
        is_visible = (columns >= 0) & (columns < width) & (rows >= 0) & (rows < height)
        is_visible &= np.linalg.norm(base_xy, axis=2) < Settings().max_range
        labels = mask[rows[is_visible].astype(int), columns[is_visible].astype(int)]
        self._cells[: GRID_SIZE[1]][is_visible] = CLASS_COSTS[labels]
        first_cell = tuple(np.round(BOUNDS_MIN / RESOLUTION).astype(int))
        geometry = GridGeometry(first_cell, GRID_SIZE[0], RESOLUTION)
        return Costmap(Header(simulator.stamp_ns, "odom"), geometry, self._cells, pose)


def resample_costmap(costmap: Costmap, world_in_odom: np.ndarray) -> np.ndarray:
    """Return the cost at each of CELL_CENTERS, as Nav2 would with an exact localization."""
    rotation, geometry = world_in_odom[:2, :2], costmap.geometry
    first_cell = geometry.to_cells(rotation @ CELL_CENTERS[0, 0] + world_in_odom[:2, 3]) - 0.5
    matrix = np.column_stack([rotation * RESOLUTION / geometry.resolution, first_cell])
    flags, cells = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP, costmap.cells.view(np.uint8)
    return cv2.warpAffine(cells, matrix, GRID_SIZE, None, flags, borderValue=UNKNOWN % 256).view(
        np.int8
    )


def compute_clearance(is_blocked: np.ndarray, resolution: float) -> np.ndarray:
    """Return each cell's distance to the nearest blocked cell, in m."""
    return resolution * cv2.distanceTransform(
        (~is_blocked).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE
    )


@numba.njit
def compute_path_costs(step_costs: np.ndarray, start: tuple[int, int]) -> np.ndarray:
    """Return the lowest cost from `start` to each cell, by Dijkstra's search with a bucket queue.

    Entering a cell costs its `step_costs` times the step's length, and 0 blocks the cell.
    """
    row_count, column_count = step_costs.shape
    path_costs = np.full(step_costs.shape, UNREACHABLE, np.int32)
    # Each bucket is a linked list of the entries of one path cost, modulo the number of buckets.
    bucket_heads = np.full(DIAGONAL_LENGTH * step_costs.max() + 1, -1, np.int32)
    entries = np.empty((3, 8 * step_costs.size + 1), np.int32)
    entry_rows, entry_columns, next_entries = entries[0], entries[1], entries[2]
    entry_rows[0], entry_columns[0], next_entries[0] = start[0], start[1], -1
    bucket_heads[0] = path_costs[start] = 0
    entry_count, pending_count, cost, bucket = 1, 1, 0, 0
    while pending_count:
        while bucket_heads[bucket] < 0:
            cost, bucket = cost + 1, bucket + 1 if bucket + 1 < len(bucket_heads) else 0
        entry = bucket_heads[bucket]
        row, column, bucket_heads[bucket] = (
            entry_rows[entry],
            entry_columns[entry],
            next_entries[entry],
        )
        pending_count -= 1
        if path_costs[row, column] < cost:
            continue
        for next_row in range(max(row - 1, 0), min(row + 2, row_count)):
            for next_column in range(max(column - 1, 0), min(column + 2, column_count)):
                is_diagonal = next_row != row and next_column != column
                length = DIAGONAL_LENGTH if is_diagonal else CARDINAL_LENGTH
                next_cost = cost + length * step_costs[next_row, next_column]
                if cost < next_cost < path_costs[next_row, next_column]:
                    path_costs[next_row, next_column] = next_cost
                    next_bucket = next_cost % len(bucket_heads)
                    entry_rows[entry_count], entry_columns[entry_count] = next_row, next_column
                    next_entries[entry_count] = bucket_heads[next_bucket]
                    bucket_heads[next_bucket] = entry_count
                    entry_count, pending_count = entry_count + 1, pending_count + 1
    return path_costs


class Planner:
    """A Dijkstra planner that keeps its path until it is blocked or exceeds REPLAN_COST_RATIO."""

    def __init__(self, goal: np.ndarray) -> None:
        self._goal_distances = np.linalg.norm(CELL_CENTERS - goal, axis=2)
        self._path = np.empty((0, 2), int)

    def plan_path(self, costs: np.ndarray, position: np.ndarray) -> np.ndarray:
        """Return the (N, 2) waypoints after `position`, given the cost at each of CELL_CENTERS."""
        margin = compute_clearance(costs == LETHAL, RESOLUTION) - ROBOT_RADIUS - FOOTPRINT_PADDING
        is_inflated = margin < INFLATION_RADIUS - ROBOT_RADIUS
        inflation_costs = 98 * np.exp(-COST_SCALING_FACTOR * margin.clip(0)) * is_inflated
        cell_costs = np.maximum(np.where(costs == UNKNOWN, UNKNOWN_COST, costs), inflation_costs)
        step_costs = ((100 + COST_WEIGHT * cell_costs) * (margin > 0)).astype(np.int32)
        start = tuple(((position - BOUNDS_MIN) / RESOLUTION).astype(int)[::-1])
        # If a new lethal cell is within the padded footprint, let the robot move away from it.
        if margin[start] <= 0:
            is_near = np.linalg.norm(CELL_CENTERS - position, axis=2) < 1
            step_costs[is_near & (margin <= 0) & (margin >= margin[start])] = 5000
        path_costs = compute_path_costs(step_costs, start)
        # As with Nav2's tolerance: if the goal is blocked, plan to the nearest reachable cell.
        goal_distances = np.where(path_costs < UNREACHABLE, self._goal_distances, np.inf)
        end = np.unravel_index(goal_distances.argmin(), path_costs.shape)
        optimal_path = tcod.path.hillclimb2d(path_costs, end, True, True)[::-1]

        path = self._path
        if len(path):
            path = path[np.abs(path - start).sum(1).argmin() :]
            path_step_costs = step_costs[tuple(path.T)]
            is_diagonal = np.diff(path, axis=0).all(1)
            cost = path_step_costs[1:] @ np.where(is_diagonal, DIAGONAL_LENGTH, CARDINAL_LENGTH)
            if (
                not path_step_costs.all()
                or tuple(path[-1]) != end
                or cost > REPLAN_COST_RATIO * path_costs[end]
            ):
                path = path[:0]
        self._path = path if len(path) else optimal_path
        return CELL_CENTERS[tuple(self._path[1:].T)]


@dataclass
class EpisodeResult:
    """The result of driving through one scene."""

    seed: int
    outcome: str = "timed out"
    duration_s: float = 0.0
    min_clearance: float = np.inf
    """The smallest distance between the robot's edge and a hazard, in m."""
    cell_counts: np.ndarray = field(default_factory=lambda: np.zeros((5, 6), int))
    """The sum of `count_cells` over one costmap per second."""
    errors: Counter = field(default_factory=Counter)
    """By error class, the number of steps in which the pipeline rejected a frame."""

    def format_summary(self) -> str:
        errors = "".join(f", {count} x {name}" for name, count in self.errors.items())
        return (
            f"seed {self.seed}: {self.outcome}, {self.duration_s:.2f} s, "
            f"clearance {self.min_clearance:.2f} m{errors}"
        )


def run_episode(
    variant: str,
    seed: int,
    sensor: str = "rgb",
    features: tuple[str, ...] = (),
    failure_directory: Path | None = None,
    **settings: object,
) -> EpisodeResult:
    """Drive through the scene of `seed` until the goal, a collision or TIMEOUT.

    `variant` is one of `VARIANTS[sensor]`, and `features` are those of SimulationConfig. A failed
    episode's image is written to `failure_directory`. `settings` override the pipeline's defaults.
    """
    image_size = IMAGE_SIZE if variant == "model" else MASK_SIZE
    weather = WEATHER_CONDITIONS[(0, 0, 0, 1, 2)[seed % 5]]
    config = SimulationConfig(seed, weather, image_size=image_size, features=features)
    simulator = DriveSimulator(config)
    world, result = simulator.world, EpisodeResult(seed)
    if variant == "warp":
        mapper = InversePerspectiveMapper(simulator)
    else:
        mapper = PipelineMapper(simulator, sensor, variant == "model", **settings)
    position, goal = world.ground.get_route_points([0, ROUTE_LENGTH])
    heading = float(np.arctan2(*(goal - position)[::-1]))
    planner, trajectory = Planner(goal), [position]
    costs = np.full(GRID_SIZE[::-1], UNKNOWN, np.int8)
    for step in range(round(TIMEOUT / CONTROL_PERIOD)):
        result.duration_s = step * CONTROL_PERIOD
        stamp_ns = START_STAMP_NS + round(result.duration_s * NANOSECONDS)
        simulator.move_robot(world.ground.compute_vehicle_pose(position, heading), stamp_ns)
        try:
            costs = resample_costmap(mapper.update_costmap(), simulator.world_in_odom)
            path = planner.plan_path(costs, position)
        except WarnavError as error:  # without a heartbeat, Nav2 would stop the robot
            result.errors[type(error).__name__] += 1
            path = []
        labels = world.rasterize_labels()
        is_hazard = cv2.inRange(labels, l5.ROAD, l5.DRIVABLE) == 0
        if step % round(1 / CONTROL_PERIOD) == 0:
            ranges = np.linalg.norm(CELL_CENTERS - position, axis=2)
            result.cell_counts += count_cells(costs, sample_raster(is_hazard, CELL_CENTERS), ranges)

        previous_position = position
        if len(path):
            target = path[min(len(path) - 1, round(LOOKAHEAD_DISTANCE / RESOLUTION))]
            bearing = np.arctan2(*(target - position)[::-1])
            heading_error = (bearing - heading + np.pi) % (2 * np.pi) - np.pi
            max_yaw_step = MAX_YAW_RATE * CONTROL_PERIOD
            heading += np.clip(heading_error, -max_yaw_step, max_yaw_step)
            if abs(heading_error) < MAX_HEADING_ERROR:
                direction = np.array([np.cos(heading), np.sin(heading)])
                position = position + LINEAR_SPEED * CONTROL_PERIOD * direction

        trajectory.append(position)
        swept_positions = np.linspace(previous_position, position, 8)
        nearby_points = position + CLEARANCE_OFFSETS
        hazard_points = nearby_points[sample_raster(is_hazard, nearby_points)]
        distances = np.linalg.norm(hazard_points[:, None] - swept_positions, axis=2)
        clearances = distances.min(1) - ROBOT_RADIUS
        result.min_clearance = min(result.min_clearance, clearances.min(initial=np.inf))
        if result.min_clearance <= 0:
            hazard_name = get_hazard_name(world, hazard_points[clearances.argmin()])
            result.outcome = f"collided ({hazard_name})"
            break
        if np.linalg.norm(goal - position) < GOAL_TOLERANCE:
            result.outcome = GOAL_REACHED
            break
        world.advance_pedestrians(CONTROL_PERIOD, position)
    if failure_directory and result.outcome != GOAL_REACHED:
        true_costs = CLASS_COSTS[sample_raster(labels, CELL_CENTERS)]
        image = draw_episode(costs, true_costs, np.array(trajectory), goal, result.format_summary())
        image_path = failure_directory / f"{sensor}_{variant}_{seed}.png"
        write_bytes_atomically(image_path, cv2.imencode(".png", image)[1].tobytes())
    return result


def get_hazard_name(world: World, point: np.ndarray) -> str:
    """Return the type of the hazard at the x, y `point`."""
    for earthwork in world.earthworks:
        if earthwork.compute_side_distances(point).max() < 2 * TEXEL_SIZE:
            return earthwork.name
    if sample_raster(world.ground.surfaces, point) == CRATER:
        return "crater"
    return l5.NAMES[sample_raster(world.rasterize_labels(), point)]


def draw_episode(
    costs: np.ndarray, true_costs: np.ndarray, trajectory: np.ndarray, goal: np.ndarray, title: str
) -> np.ndarray:
    """Return a BGR image from above of `costs` (left) and `true_costs`, with x right and y up.

    Unknown is gray, lethal is black, and costs from 0 to 99 go from white to orange.
    """
    scale = 2  # pixels per cell
    colormap = np.full((256, 3), 150, np.uint8)
    colormap[:LETHAL], colormap[LETHAL] = np.linspace((255, 255, 255), (0, 130, 255), LETHAL), 0
    top_left = np.array([BOUNDS_MIN[0], BOUNDS_MAX[1]])
    offsets = (np.vstack([trajectory, goal]) - top_left) * (1, -1)
    pixels = np.round(offsets * scale / RESOLUTION).astype(np.int32)
    panels = []
    for cells, caption in ((costs, title), (true_costs, "ground truth")):
        panel = colormap[cells.view(np.uint8)[::-1]].repeat(scale, 0).repeat(scale, 1)
        cv2.polylines(panel, [pixels[:-1]], False, (255, 80, 0), 2)
        for center, radius, color in (
            (pixels[-1], GOAL_TOLERANCE, (0, 170, 0)),
            (pixels[-2], ROBOT_RADIUS, (0, 0, 255)),
        ):
            cv2.circle(panel, center.tolist(), round(radius * scale / RESOLUTION), color, 2)
        panel = cv2.copyMakeBorder(panel, 36, 0, 2, 2, cv2.BORDER_CONSTANT)
        cv2.putText(panel, caption, (8, 26), cv2.FONT_HERSHEY_SIMPLEX, 0.8, (255, 255, 255), 2)
        panels.append(panel)
    return np.hstack(panels)


def disable_multithreading() -> None:
    cv2.setNumThreads(1)
    drjit.set_thread_count(1)


def print_report(variant: str, results: list[EpisodeResult]) -> None:
    outcome_counts = Counter(result.outcome for result in results).most_common()
    print(f"{variant}: " + ", ".join(f"{count} {outcome}" for outcome, count in outcome_counts))
    failed_seeds = sorted(result.seed for result in results if result.outcome != GOAL_REACHED)
    min_clearance = min(result.min_clearance for result in results)
    print(f"  closest approach {min_clearance:.2f} m; failed seeds: {failed_seeds}")
    summary = summarize_cell_counts(sum(result.cell_counts for result in results), 0)
    for range_band, metrics in summary["by_range"].items():
        if metrics["hazard"]:
            print(
                f"  {range_band:>8}: hazard called cheap {metrics['hazard_cheap_rate']:6.1%}, "
                f"clear called lethal {metrics['clear_lethal_rate']:6.1%}",
                flush=True,
            )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("variants", nargs="*", help="masks, model or warp (all that the sensor has)")
    add("--sensor", choices=VARIANTS, default="rgb")
    add("--features", default="", help=f"comma-separated: {', '.join(FEATURES)}, all or random")
    add("--scenes", type=int, default=50)
    add("--first-seed", type=int, default=400)
    add("--jobs", type=int, default=os.cpu_count())
    add("--save-failures", type=Path, metavar="DIRECTORY", help="for a PNG of each failed episode")
    args = parser.parse_args()
    args.features = tuple(args.features.replace(",", " ").split())
    try:
        check_features(args.features)
    except ConfigError as error:
        parser.error(str(error))
    if args.sensor == "lidar" and "warp" not in args.variants:
        args.variants = []  # without a camera, masks and model are the same
    args.variants = args.variants or VARIANTS[args.sensor]
    if not {*args.variants} <= {*VARIANTS[args.sensor]}:
        parser.error(
            f"the variants of --sensor {args.sensor} are {', '.join(VARIANTS[args.sensor])}"
        )
    return args


def main() -> None:
    args = parse_arguments()
    seeds = range(args.first_seed, args.first_seed + args.scenes)
    options = (args.sensor, args.features, args.save_failures)
    pool = ProcessPoolExecutor(args.jobs, get_context("spawn"), disable_multithreading)
    try:
        for variant in args.variants:
            name, results = f"{args.sensor} {variant}", []
            futures = [pool.submit(run_episode, variant, seed, *options) for seed in seeds]
            for future in as_completed(futures):
                results.append(future.result())
                print(f"{name}, {results[-1].format_summary()}", flush=True)
            print_report(name, results)
    finally:
        pool.shutdown(cancel_futures=True)


if __name__ == "__main__":
    main()
