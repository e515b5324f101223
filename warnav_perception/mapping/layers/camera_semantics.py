"""Static class evidence from cameras: ground, and the hazards at which it ends."""

from typing import NamedTuple

import cv2
import numpy as np

from warnav_perception.arrays import Array
from warnav_perception.labels import l5
from warnav_perception.mapping.camera import observation as states
from warnav_perception.mapping.camera.observation import ImageObservation
from warnav_perception.mapping.layers.arrays import Float32, Uint8, copy_where, dilate_cells
from warnav_perception.settings import MemoryConfig
from warnav_perception.tuning import (
    CLEARING_SLACK,
    DISTRUST_DURATION,
    MIN_APPROACH,
    OWNERSHIP_DURATION,
    SAME_OBSTACLE_DISTANCE,
    SIMILAR_RANGE_RATIO,
)

# Hazards. A lethal occlusion costs as much as a contact, but nothing need stand there.
NONE, OCCLUDED, CONTACT, LETHAL_OCCLUSION = range(4)


class CameraSemantics(NamedTuple):
    """Distances are from the camera that made the observation (m)."""

    ground_label: Uint8
    ground_cost: Uint8
    ground_until: Float32
    ground_distance: Float32
    verified_distance: Float32
    """Of the last view of the ground, if that view was confident."""
    distrusted_until: Float32
    """A hazard was cleared here, and the model may only have missed it."""
    hazard: Uint8
    hazard_distance: Float32
    clearing_count: Uint8
    """The frames that have shown ground since the hazard was last observed."""
    hazard_source: Uint8
    """The index of the camera that last observed the hazard."""
    hazard_time: Float32


def is_in_clearing_range(distance: Array, marking_distance: Array) -> Array:
    is_near: Array = distance <= SIMILAR_RANGE_RATIO * marking_distance + CLEARING_SLACK
    return is_near


def find_contact_cells(cells: CameraSemantics, observation: ImageObservation) -> dict[int, Array]:
    """Return a mask of where each obstacle class stands. `cells` covers the observed region.

    An obstacle whose base is out of view may stand anywhere nearer, so that ground is forgotten.
    """
    masks = {}
    for label in (l5.BACKGROUND, *l5.MOVING):
        masks[label] = mask = observation.build_contact_mask(label)
        ends, rays = observation.trace_truncated_contacts(label)
        if label == l5.BACKGROUND and ends.size:  # a rock that left the view is already marked
            is_new = ~dilate_cells(cells.hazard == CONTACT, 2)[rays[0], rays[1]].any(1)
            ends, rays = ends[:, is_new], rays[:, is_new]
        mask[ends[0], ends[1]] = True
        if label == l5.PEDESTRIAN:  # feet that are out of view may be directly ahead
            mask[tuple(observation.select_blind_cells(rays))] = True
        cells.ground_until[rays[0], rays[1]] = 0
    return masks


def update_hazards(
    cells: CameraSemantics,
    observation: ImageObservation,
    is_contact: Array,
    source: int,
    is_source_working: Array,
    config: MemoryConfig,
    now: float,
) -> None:
    """Mark contacts and occlusions, and clear those that repeated views contradict.

    `source` is the camera's index. It may clear another camera's hazard only if that camera no
    longer observes it, although its entry in `is_source_working` (uint8, 256) is 1.
    """
    distance, cell_states = observation.distances, observation.cell_states
    is_occluded, is_known = cell_states >= states.STATICALLY_OCCLUDED, cells.hazard > NONE

    is_released = cv2.LUT(cells.hazard_source, is_source_working).view(bool)
    is_released &= cells.hazard_time < now - OWNERSHIP_DURATION
    is_editable = is_released | (cells.hazard_source == source)
    is_contradicted = is_known & is_editable & (cell_states == states.GROUND) & ~is_contact
    is_contradicted &= is_in_clearing_range(distance, cells.hazard_distance)
    cells.clearing_count[...] += is_contradicted
    is_cleared = cells.clearing_count >= config.clear_frames
    cells.hazard[is_cleared], cells.distrusted_until[is_cleared] = NONE, now + DISTRUST_DURATION

    # A contact that was marked from afar may lie too deep. A nearer view replaces it.
    is_superseded = dilate_cells(is_contact, round(SAME_OBSTACLE_DISTANCE / observation.resolution))
    is_superseded |= SIMILAR_RANGE_RATIO * distance < cells.hazard_distance
    is_superseded &= (cells.hazard == CONTACT) & is_occluded & is_editable
    min_marking_distance = np.maximum(distance + MIN_APPROACH, observation.accurate_range)
    is_superseded &= cells.hazard_distance > min_marking_distance
    is_unknown = (cell_states == states.UNOBSERVED) | (cell_states == states.INCONCLUSIVE)
    cells.hazard[is_superseded & ~dilate_cells(is_unknown, 1)] = OCCLUDED

    is_verified = cells.verified_distance <= SIMILAR_RANGE_RATIO * distance
    is_verified &= (cells.ground_until > now) & (cell_states != states.OCCUPIED_OCCLUSION)
    is_suspect = is_occluded & ~is_verified & (cells.hazard < CONTACT)
    is_new_contact = is_contact & (cells.hazard < CONTACT)
    copy_where(cells.hazard_distance, distance, (is_suspect & ~is_known) | is_new_contact)
    nearest_distance = np.minimum(cells.hazard_distance, distance)
    copy_where(cells.hazard_distance, nearest_distance, is_suspect | is_contact)
    cells.hazard[is_suspect] = OCCLUDED
    cells.hazard[is_new_contact] = CONTACT
    is_observed = is_occluded | is_contact
    cells.hazard_source[is_observed], cells.hazard_time[is_observed] = source, now
    cells.clearing_count[...] *= ~is_observed & (cells.hazard > NONE)


def update_ground(
    cells: CameraSemantics,
    observation: ImageObservation,
    has_dynamic_obstacle: Array,
    config: MemoryConfig,
    now: float,
) -> None:
    distance, cell_states = observation.distances, observation.cell_states
    is_ground, is_fresh = cell_states <= states.UNCERTAIN, cells.ground_until > now
    # A view from further away may raise the cost, but not lower it.
    is_further = is_fresh & (distance > SIMILAR_RANGE_RATIO * cells.ground_distance)
    cost = np.maximum(observation.ground_costs, cells.ground_cost * is_further)
    copy_where(cells.ground_cost, cost, is_ground)
    copy_where(cells.ground_label, observation.ground_labels, is_ground)
    is_nearer = ~is_fresh | (distance < cells.ground_distance)
    copy_where(cells.ground_distance, distance, is_ground & is_nearer)
    cells.verified_distance[is_ground] = np.inf
    is_verified = (cell_states == states.GROUND) & (cells.distrusted_until <= now)
    copy_where(cells.verified_distance, distance, is_verified)
    cells.ground_until[is_ground] = now + config.ground_memory
    # Ground must be observed again where an obstacle stood or may stand, and where a much nearer
    # view has brought it to the boundary of one.
    is_invalid = cell_states == states.BOUNDARY
    is_invalid &= SIMILAR_RANGE_RATIO * distance < cells.ground_distance
    is_invalid |= (cells.hazard > NONE) | has_dynamic_obstacle
    cells.ground_until[is_invalid | (cell_states == states.DYNAMICALLY_OCCLUDED)] = 0
