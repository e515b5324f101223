"""The cost of each cell: a pure function of the map's layers, the settings and the time.

A cell takes the highest of its costs. Inside this module a cost is stored plus one, so that zero
means unknown and loses to every other value.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

from warnav_perception.arrays import Array, Pixels
from warnav_perception.kernels import compile_inplace_kernel
from warnav_perception.labels import l5
from warnav_perception.mapping.grid import LETHAL, UNKNOWN
from warnav_perception.mapping.layers.arrays import dilate_cells
from warnav_perception.mapping.layers.camera_semantics import CONTACT, OCCLUDED
from warnav_perception.mapping.layers.elevation import Shape
from warnav_perception.mapping.layers.negative_obstacles import filter_drops
from warnav_perception.mapping.layers.occupancy import Occupancy
from warnav_perception.mapping.layers.overhangs import CONFIRMED, LETHAL_OVERHANG
from warnav_perception.mapping.layers.range_semantics import RangeSemantics
from warnav_perception.mapping.ranging.profiles import PROVEN_DROP
from warnav_perception.mapping.terrain_map import RangeLayers, TerrainMap
from warnav_perception.settings import MapConfig
from warnav_perception.tuning import (
    CERTAIN_GAP,
    CHANCE_COHERENCE,
    CONFIRMING_HIT_COUNT,
    FREE_ROUGHNESS,
    FREE_SLOPE,
    FREE_STEP_FRACTION,
    HIGH_CONFIDENCE,
    LOW_CONFIDENCE,
    MAX_FREE_GAP,
    MAX_ROUGHNESS_FRACTION,
    SLOPE_COST_EXPONENT,
    SOLID_SIGNIFICANCE,
)

GRADIENT_STEPS = 256  # entries for each unit of gradient in the table of slope costs


class _Policy(NamedTuple):
    """The settings that the kernels need, as floats."""

    cost_road: float
    cost_drivable: float
    cost_uncertain: float
    cost_shadow: float
    cost_vegetation: float
    cost_background: float
    cost_pedestrian: float
    cost_vehicle: float
    pedestrian_memory: float
    vehicle_memory: float
    vegetation_height: float
    max_step: float
    max_slope: float
    resolution: float


def compute_costs(terrain: TerrainMap, config: MapConfig, now: float) -> Array:
    """Return the int8 cost of each cell at `now`: UNKNOWN, or from 0 to LETHAL."""
    costs = _compute_camera_costs(terrain, config, now)
    if terrain.range_layers:
        costs = _add_range_costs(costs, terrain.range_layers, config, now)
    cells: Array = costs.view(np.int8) + np.int8(UNKNOWN)
    if config.costs.cost_unknown != UNKNOWN:
        cells[cells == UNKNOWN] = config.costs.cost_unknown
    return cells


def _compute_camera_costs(terrain: TerrainMap, config: MapConfig, now: float) -> Pixels:
    semantics, dynamic, costs = terrain.camera_semantics, terrain.dynamic_obstacles, config.costs
    hazard_costs, overhang_costs, dynamic_costs = np.zeros((3, 256), np.uint8)
    hazard_costs[OCCLUDED], hazard_costs[CONTACT:] = (
        costs.cost_shadow + 1,
        costs.cost_background + 1,
    )
    overhang_costs[[CONFIRMED, LETHAL_OVERHANG]] = hazard_costs[[OCCLUDED, CONTACT]]
    dynamic_costs[list(l5.MOVING)] = costs.cost_pedestrian + 1, costs.cost_vehicle + 1
    highest: Pixels = dynamic_costs[l5.PEDESTRIAN] * (terrain.pedestrian_reach.reached_until > now)
    if terrain.has_images:
        for layer_costs in (
            (semantics.ground_cost + np.uint8(1)) * (semantics.ground_until > now),
            cv2.LUT(semantics.hazard, hazard_costs),
            dilate_cells(cv2.LUT(terrain.overhangs.state, overhang_costs), 1),
            cv2.LUT(dynamic.label, dynamic_costs) * (dynamic.until > now),
        ):
            highest = np.maximum(highest, layer_costs)
    return highest


def _add_range_costs(
    camera_costs: Pixels, layers: RangeLayers, config: MapConfig, now: float
) -> Pixels:
    values = vars(config.costs) | vars(config.memory) | vars(config.vehicle) | vars(config.grid)
    policy = _Policy(*(float(values[name]) for name in _Policy._fields))
    drops, has_vegetation = filter_drops(layers.negative_obstacles), layers.vegetation.is_present
    drops -= (drops == PROVEN_DROP) & has_vegetation  # the top of grass is no rim
    drop_costs = np.zeros(256, np.uint8)
    drop_costs[1:], drop_costs[PROVEN_DROP] = policy.cost_shadow + 1, policy.cost_background + 1
    costs, is_hazard = cv2.max(camera_costs, cv2.LUT(drops, drop_costs)), drops == PROVEN_DROP
    slope_costs = _tabulate_slope_costs(policy)
    _add_ground_costs(
        costs, is_hazard, layers.semantics, layers.shape, has_vegetation, slope_costs, policy, now
    )
    _add_obstacle_costs(costs, is_hazard, layers.occupancy, has_vegetation, policy, now)
    # A hazard extends between and behind its returns, so the adjacent cells may be part of it.
    is_boundary = dilate_cells(is_hazard, 1) & (costs > 0) & ~is_hazard
    costs = cv2.max(costs, is_boundary * np.uint8(policy.cost_uncertain + 1))
    costs -= costs == 100  # Nav2 reserves the cost 99 for inscribed cells
    return costs


def _tabulate_slope_costs(policy: _Policy) -> Array:
    """Return a cost for each gradient. It rises to `cost_shadow` at `max_slope`."""
    slopes = np.degrees(np.arctan(np.arange(GRADIENT_STEPS + 1) / GRADIENT_STEPS))
    free_slope = min(FREE_SLOPE, policy.max_slope / 2)
    fractions = (slopes - free_slope).clip(0) / (policy.max_slope - free_slope)
    costs = np.where(fractions > 1, LETHAL, policy.cost_shadow * fractions**SLOPE_COST_EXPONENT)
    return costs.astype(np.float32)


@compile_inplace_kernel
def _add_ground_costs(
    costs: Pixels,
    is_hazard: Array,
    semantics: RangeSemantics,
    shape: Shape,
    has_vegetation: Pixels,
    slope_costs: Array,
    policy: _Policy,
    now: float,
) -> None:
    """Raise `costs` to the class, uncertainty, slope, step and roughness costs of the ground."""
    background_votes, road_votes, drivable_votes, ground_until, gaps = semantics
    gradients, steps, roughnesses = shape
    # On the steepest passable slope, 3 x 3 cells differ by the second value.
    max_step = max(
        policy.max_step, 3 * policy.resolution * math.tan(math.radians(policy.max_slope))
    )
    free_step = FREE_STEP_FRACTION * max_step
    max_roughness = max(MAX_ROUGHNESS_FRACTION * max_step, 2 * FREE_ROUGHNESS)
    for row in range(len(costs)):
        for column in range(len(costs)):
            at = (row, column)
            background, step = background_votes[at], steps[at]
            total = background + road_votes[at] + drivable_votes[at]
            if not (total or gradients[at]):
                continue
            cost = slope_costs[min(int(gradients[at] * GRADIENT_STEPS), GRADIENT_STEPS)]
            if has_vegetation[at]:  # its returns measure neither the class nor the evenness
                if cost == LETHAL or ground_until[at] > now or costs[at]:
                    costs[at] = max(costs[at], int(max(cost, policy.cost_vegetation) + 1.5))
                continue
            unevenness = max(
                (step - free_step) / (max_step - free_step),
                (roughnesses[at] - FREE_ROUGHNESS) / (max_roughness - FREE_ROUGHNESS),
            )
            cost = max(cost, min(unevenness, 1.0) * policy.cost_uncertain)
            cost = LETHAL if step > max_step else cost
            is_background = background > (1 - LOW_CONFIDENCE) * total
            if is_background:  # the label alone does not make crossable ground lethal
                cost = max(cost, policy.cost_shadow)
            elif ground_until[at] > now:
                uncertainty = max(
                    (background / total + HIGH_CONFIDENCE - 1) / (HIGH_CONFIDENCE - LOW_CONFIDENCE),
                    (gaps[at] - CERTAIN_GAP) / (MAX_FREE_GAP - CERTAIN_GAP),
                    0.0,
                )
                is_road = road_votes[at] > drivable_votes[at]
                class_cost = policy.cost_road if is_road else policy.cost_drivable
                cost = max(
                    cost, class_cost + uncertainty * max(0, policy.cost_uncertain - class_cost)
                )
            elif cost < LETHAL and not costs[at]:
                continue
            costs[at] = max(costs[at], int(cost + 1.5))
            is_hazard[at] |= is_background or cost == LETHAL


@compile_inplace_kernel
def _is_solid(occupancy: Occupancy, row: int, column: int) -> bool:
    """Return whether the cell's returns are more coherent than vegetation's, or not drivable."""
    count = occupancy.return_count[row, column]
    excess = occupancy.coherent_count[row, column] - CHANCE_COHERENCE * count
    is_solid: bool = excess > SOLID_SIGNIFICANCE * math.sqrt(count)
    return is_solid or occupancy.camera_vote[row, column] < 0


@compile_inplace_kernel
def _add_obstacle_costs(
    costs: Pixels,
    is_hazard: Array,
    occupancy: Occupancy,
    has_vegetation: Pixels,
    policy: _Policy,
    now: float,
) -> None:
    hit_counts = occupancy.hit_count
    for row in range(len(costs)):
        for column in range(len(costs)):
            if hit_counts[row, column] < CONFIRMING_HIT_COUNT:
                continue
            at = (row, column)
            label = occupancy.label[at] if occupancy.dynamic_vote[at] > 0 else l5.BACKGROUND
            age, cost = now - occupancy.time[at], policy.cost_background
            is_low = occupancy.height[at] < policy.vegetation_height and label != l5.PEDESTRIAN
            is_vegetation = is_low and has_vegetation[at] and not _is_solid(occupancy, row, column)
            if is_vegetation:
                cost = policy.cost_vegetation
            elif label == l5.PEDESTRIAN:
                cost = policy.cost_pedestrian if age < policy.pedestrian_memory else UNKNOWN
            elif label == l5.VEHICLE:
                cost = policy.cost_vehicle if age < policy.vehicle_memory else UNKNOWN
            costs[at] = max(costs[at], int(cost + 1))
            is_hazard[at] = cost != UNKNOWN and not is_vegetation
