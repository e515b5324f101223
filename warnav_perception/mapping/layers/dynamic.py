"""The pedestrians and vehicles that cameras observe. They expire, and nobody is tracked."""

from typing import NamedTuple

from warnav_perception.arrays import Array
from warnav_perception.labels import l5
from warnav_perception.mapping.camera import observation as states
from warnav_perception.mapping.camera.observation import ImageObservation
from warnav_perception.mapping.layers.arrays import Float32, Uint8, dilate_cells
from warnav_perception.mapping.layers.camera_semantics import is_in_clearing_range
from warnav_perception.settings import MemoryConfig
from warnav_perception.tuning import (
    DYNAMIC_CLEAR_FRAMES,
    OWNERSHIP_DURATION,
    SAME_OBSTACLE_DISTANCE,
)


class DynamicObstacles(NamedTuple):
    label: Uint8
    until: Float32
    distance: Float32
    """From the camera that marked the cell (m)."""
    clearing_count: Uint8
    source: Uint8
    """That camera's index."""
    time: Float32
    """When it was marked."""


def update_dynamic_obstacles(
    cells: DynamicObstacles,
    observation: ImageObservation,
    contact_masks: dict[int, Array],
    source: int,
    config: MemoryConfig,
    now: float,
) -> Array:
    """Update `cells`, which cover the observed region. Return those that an obstacle has left."""
    cell_states = observation.cell_states
    is_editable = (cells.source == source) | (cells.time < now - OWNERSHIP_DURATION)
    is_editable &= cells.until > now
    is_empty = (cell_states == states.GROUND) | (cell_states == states.BOUNDARY)
    is_empty &= is_in_clearing_range(observation.distances, cells.distance)
    cells.clearing_count[...] += is_empty & is_editable
    is_cleared = cells.clearing_count >= min(DYNAMIC_CLEAR_FRAMES, config.clear_frames)
    # A pedestrian who walks towards the camera occludes the cells where they stood.
    radius = round(SAME_OBSTACLE_DISTANCE / observation.resolution)
    is_behind = dilate_cells(contact_masks[l5.PEDESTRIAN], radius)
    is_behind &= (cell_states == states.DYNAMICALLY_OCCLUDED) & (cells.label == l5.PEDESTRIAN)
    is_vacated: Array = (is_cleared | is_behind) & is_editable
    cells.until[is_vacated] = 0
    lifetimes = {l5.VEHICLE: config.vehicle_memory, l5.PEDESTRIAN: config.pedestrian_memory}
    for label, lifetime in lifetimes.items():
        mask = contact_masks[label]
        if mask.any():
            cells.label[mask], cells.until[mask] = label, now + lifetime
            cells.distance[mask], cells.clearing_count[mask] = observation.distances[mask], 0
            cells.source[mask], cells.time[mask] = source, now
    return is_vacated
