"""The cells that moving pedestrians can have reached since they left every sensor's view."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from warnav_perception.arrays import Array, Pixels
from warnav_perception.mapping.layers.arrays import Float32, dilate_cells
from warnav_perception.settings import MemoryConfig
from warnav_perception.tuning import (
    EXIT_DISTANCE,
    MIN_WALK_DURATION,
    RECENTLY_EMPTY_DURATION,
    SAME_OBSTACLE_DISTANCE,
    WALKING_SPEED,
)

# Alternating dilations by these two kernels grow an octagon.
STEP_KERNELS = [
    cv2.getStructuringElement(shape, (3, 3)) for shape in (cv2.MORPH_RECT, cv2.MORPH_CROSS)
]


class PedestrianReach(NamedTuple):
    empty_until: Float32
    """A pedestrian who is here before this time has just walked in."""
    walk_duration: Float32
    """For how much longer such steps have been observed near here than missed (s)."""
    moving_until: Float32
    """Until when a pedestrian who walked here is remembered."""
    reached_until: Float32
    """A pedestrian may have come here unobserved."""


@dataclass(frozen=True)
class PedestrianObservation:
    """Boolean masks of one region of the grid."""

    is_observed: Array
    is_empty: Array
    is_foot: Array
    """A pedestrian's measured position."""
    is_pedestrian: Array
    """That, or a possible position of one who is partly out of view."""
    is_vacated: Array


def update_moving_pedestrians(
    cells: PedestrianReach,
    observation: PedestrianObservation,
    resolution: float,
    config: MemoryConfig,
    now: float,
    elapsed: float,
) -> None:
    """Mark where pedestrians walk and leave the view, `elapsed` s after the last frame."""
    radius, until = round(SAME_OBSTACLE_DISTANCE / resolution), now + config.pedestrian_memory
    if (is_moving := cells.moving_until > now).any():
        is_lost = observation.is_vacated & ~dilate_cells(observation.is_pedestrian, radius)
        exits = dilate_cells(
            cells.moving_until * (is_moving & is_lost), round(EXIT_DISTANCE / resolution)
        )
        # Their feet leave by the image's lower edge long before the rest of them does.
        exits[observation.is_pedestrian & dilate_cells(is_moving, radius)] = until
        cells.moving_until[observation.is_vacated | observation.is_empty] = 0
        np.maximum(cells.moving_until, exits * ~observation.is_observed, out=cells.moving_until)

    elapsed = min(max(0, elapsed), MIN_WALK_DURATION / 2)
    is_step = observation.is_foot & (cells.empty_until > now)
    durations = dilate_cells(cells.walk_duration, radius) + elapsed if is_step.any() else None
    cells.walk_duration[cells.walk_duration > 0] -= elapsed
    if durations is not None:
        cells.walk_duration[is_step] = durations[is_step].clip(elapsed, RECENTLY_EMPTY_DURATION)
        cells.moving_until[is_step & (durations >= MIN_WALK_DURATION)] = until
    cells.empty_until[observation.is_empty] = now + RECENTLY_EMPTY_DURATION


def spread_pedestrians(
    cells: PedestrianReach,
    is_unobserved: Pixels,
    resolution: float,
    config: MemoryConfig,
    now: float,
) -> None:
    """Mark the cells within walking distance of `moving_until`, where `is_unobserved` is 1."""
    ages = (now + config.pedestrian_memory - cells.moving_until) * (cells.moving_until > now)
    distances = np.minimum(ages * WALKING_SPEED, config.pedestrian_reach) * is_unobserved
    steps_left, is_reached = distances / np.float32(resolution), np.zeros(ages.shape, bool)
    for step in range(int(steps_left.max(initial=0))):
        steps_left = (cv2.dilate(steps_left, STEP_KERNELS[step % 2]) - 1) * is_unobserved
        is_reached |= (steps_left >= 0) & (is_unobserved > 0)
    cells.reached_until[is_reached] = cells.moving_until.max()
