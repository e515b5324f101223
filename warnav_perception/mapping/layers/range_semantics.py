"""Class evidence for the ground, from the labels of LiDAR and depth returns."""

from typing import NamedTuple

from warnav_perception.arrays import Array
from warnav_perception.kernels import compile_inplace_kernel
from warnav_perception.labels import l5
from warnav_perception.mapping.layers.arrays import Float32
from warnav_perception.mapping.ranging.observation import GroundObservation
from warnav_perception.mapping.ranging.profiles import INTERPOLATED
from warnav_perception.tuning import (
    INTERPOLATED_VOTE,
    MAX_FREE_GAP,
    MAX_VOTE_COUNT,
    MAX_VOTES_PER_SCAN,
)


class RangeSemantics(NamedTuple):
    background_votes: Float32
    road_votes: Float32
    drivable_votes: Float32
    ground_until: Float32
    gap: Float32
    """The shortest gap between returns over which the cell was interpolated (m), or 0."""


@compile_inplace_kernel
def update_range_semantics(
    semantics: RangeSemantics,
    ground: GroundObservation,
    is_occupied: Array,
    now: float,
    ground_memory: float,
) -> None:
    """Add the scan's votes. Ground must be observed again where an obstacle stood."""
    background_votes, road_votes, drivable_votes, ground_until, gaps = semantics
    span_kinds, span_labels, _, span_lengths, background_counts, road_counts, drivable_counts = (
        ground[:7]
    )
    for row in range(len(gaps)):
        for column in range(len(gaps)):
            background = float(background_counts[row, column])
            road, drivable = float(road_counts[row, column]), float(drivable_counts[row, column])
            count, gap = background + road + drivable, 0.0
            if is_occupied[row, column]:
                ground_until[row, column] = 0
                continue
            if count:
                weight = min(count, MAX_VOTES_PER_SCAN) / count
                # A ring with no other near it may as well be on top of an obstacle.
                if not span_kinds[row, column] or span_lengths[row, column] > MAX_FREE_GAP:
                    gap = MAX_FREE_GAP
            elif (
                span_kinds[row, column] == INTERPOLATED
                and span_lengths[row, column] <= MAX_FREE_GAP
            ):
                label, gap = span_labels[row, column], span_lengths[row, column]
                background, road = 1.0 * (label == l5.BACKGROUND), 1.0 * (label == l5.ROAD)
                drivable, count, weight = 1.0 * (label == l5.DRIVABLE), 1.0, INTERPOLATED_VOTE
            else:
                continue
            total = background_votes[row, column] + road_votes[row, column]
            total += drivable_votes[row, column]
            decay = min(1.0, (MAX_VOTE_COUNT - count * weight) / max(total, 1e-6))
            background_votes[row, column] = (
                background_votes[row, column] * decay + background * weight
            )
            road_votes[row, column] = road_votes[row, column] * decay + road * weight
            drivable_votes[row, column] = drivable_votes[row, column] * decay + drivable * weight
            if gap < gaps[row, column] or ground_until[row, column] <= now:
                gaps[row, column] = gap
            ground_until[row, column] = now + ground_memory
