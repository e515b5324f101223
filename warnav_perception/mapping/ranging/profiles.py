"""Classifies each gap between consecutive returns on a bearing: ground, a drop, or unknown."""

import math
from typing import NamedTuple

import numpy as np

from warnav_perception.arrays import Array, Pixels
from warnav_perception.kernels import compile_inplace_kernel
from warnav_perception.labels import l5
from warnav_perception.mapping.ranging.return_kinds import (
    BELOW_GROUND,
    COVERED,
    GROUND,
    IGNORED,
    OBSTACLE,
    VEGETATION,
    Limits,
)
from warnav_perception.sensors.ranging.beam_history import BIN_COUNT, LOST, MISSING, get_beam_bin
from warnav_perception.sensors.ranging.returns import BEARING_COUNT, BEARINGS_PER_RADIAN, Returns
from warnav_perception.tuning import (
    BEAM_BIN_ANGLE,
    GRAZING_GRADIENT,
    HOLE_MARGIN,
    MAX_BUMP_RATIO,
    MAX_DROP_LENGTH,
    MAX_FREE_GAP,
    MAX_INTERPOLATED_GAP,
    MAX_MISSING_RANGE,
    MIN_DROP_FRACTION,
    MIN_DROP_GRADIENT,
    MIN_HOLE_DEPTH,
    MIN_HOLE_DEPTH_PER_METER,
    MIN_MISSING_GRADIENT,
    MIN_MISSING_LENGTH,
    MIN_SPAN_LENGTH,
    PROVEN_SLOPE_FRACTION,
    RAY_RANGE_TOLERANCE,
    RELIABLE_RETURN_RANGE,
    RIM_SEARCH_LENGTH,
    STRONG_HOLE_FRACTION,
    TREND_LENGTH,
)

# Kinds of span, in rising priority. A bump can explain a weak drop, which is shallow or which only
# a grazing beam shows. A possible drop becomes a nearby one within `lethal_shadow_within`.
INTERPOLATED, WEAK_DROP, POSSIBLE_DROP, NEARBY_DROP, PROVEN_DROP = range(1, 6)

# A segment of a bearing, between two horizontal ranges (m). Its z (m) is the ground's if it is
# interpolated, and otherwise an upper bound on the ground's.
SPAN = np.dtype(
    [("kind", "u1"), ("label", "u1"), ("bearing", "u2")]
    + [(name, "f4") for name in ("start", "end", "start_z", "end_z")]
)


class _Ground(NamedTuple):
    """The last ground on a bearing, from which the next span starts. Lengths are in m."""

    distance: float
    z: float
    level: float
    """The same as `z`, unless the return is above the scan's surface."""
    gradient: float


class _Drop(NamedTuple):
    """An interval of ranges (m), which is proven from `proven_start` on. It may be empty."""

    start: float
    proven_start: float
    end: float
    is_weak: bool


@compile_inplace_kernel
def _find_far_rim(
    returns: Returns, kinds: Pixels, index: int, end: int, near: _Ground, max_z: float
) -> tuple[float, float]:
    """Return the depth (m) of return `index` under the line from `near` to the far rim.

    Also return the steepest gradient from it up to a return before `end`. The base of an obstacle,
    or of anything that rises above `max_z`, has no rim.
    """
    ranges, z = returns.ranges, returns.z
    depth = wall_gradient = 0.0
    for following in range(index + 1, end):
        run, rise = ranges[following] - ranges[index], z[following] - z[index]
        if run < -RAY_RANGE_TOLERANCE:
            continue
        if z[following] > max_z or kinds[following] == OBSTACLE:
            if run < HOLE_MARGIN:
                return 0.0, 0.0
            break
        fraction = (ranges[index] - near.distance) / (ranges[index] + max(run, 0) - near.distance)
        depth = max(depth, near.level + fraction * (z[following] - near.level) - z[index])
        wall_gradient = max(wall_gradient, rise / max(run, RAY_RANGE_TOLERANCE))
        if run > RIM_SEARCH_LENGTH:
            break
    return depth, wall_gradient


@compile_inplace_kernel
def _test_low_return(
    returns: Returns,
    kinds: Pixels,
    index: int,
    end: int,
    near: _Ground,
    tilt: float,
    limits: Limits,
) -> _Drop:
    """Return the drop before return `index`, if that is lower than the ground leads to."""
    distance, z = 1.0 * returns.ranges[index], 1.0 * returns.z[index]
    gap, no_drop = distance - near.distance, _Drop(0.0, 0.0, 0.0, False)
    depth = near.level + near.gradient * min(gap, MAX_FREE_GAP) - z
    min_depth = MIN_HOLE_DEPTH + MIN_HOLE_DEPTH_PER_METER * distance
    is_deep = depth > max(MIN_DROP_FRACTION * limits.max_step, MIN_DROP_GRADIENT * gap)
    is_deep |= kinds[index] == BELOW_GROUND
    if z >= 0 or not (is_deep or (depth > min_depth and kinds[index] != OBSTACLE)):
        return no_drop
    max_z = z + depth + limits.max_step
    hole_depth, wall_gradient = _find_far_rim(returns, kinds, index, end, near, max_z)
    if not is_deep and hole_depth <= min_depth:
        return no_drop

    entry = min(max(near.distance, distance * (z + depth) / z), distance)  # below the ground's line
    start = max(near.distance, entry - (MAX_FREE_GAP if is_deep and near.distance else HOLE_MARGIN))
    stop, fall = min(distance, entry + MAX_DROP_LENGTH), near.level - z
    is_cliff = min(fall - tilt * gap, depth) > limits.max_step
    is_cliff &= fall / gap - tilt > PROVEN_SLOPE_FRACTION * limits.max_gradient
    is_pit = min(hole_depth, depth, fall) > limits.max_step and stop == distance
    is_pit &= wall_gradient + tilt > limits.max_gradient
    is_pit &= -z / distance > MIN_MISSING_GRADIENT
    is_weak = not is_deep and min(hole_depth, depth, fall) < STRONG_HOLE_FRACTION * limits.max_step
    is_weak |= -z / distance < GRAZING_GRADIENT and fall < MAX_BUMP_RATIO * limits.max_step
    return _Drop(start, entry if is_cliff or is_pit else stop, stop, is_weak)


@compile_inplace_kernel
def _test_absent_beams(
    absences: Pixels,
    first_bin: int,
    end_bin: int,
    near: _Ground,
    distance: float,
    is_level: bool,
    tilt: float,
    limits: Limits,
) -> tuple[bool, _Drop]:
    """Return whether a beam between two bins gave no return, and the drop that this shows.

    The next return is at `distance` (m), and `is_level` if it is ground at the height of `near`.
    """
    absence, steepest, shallowest = 0, 0.0, 0.0  # downward gradients of the missing beams
    for beam_bin in range(first_bin + 1, end_bin):
        absence = max(absence, absences[beam_bin])
        if absences[beam_bin] >= MISSING:
            shallowest = 1 / math.tan((beam_bin + 0.5) * BEAM_BIN_ANGLE)
            steepest = max(steepest, shallowest)
    entry = max(near.distance, -near.z / steepest) if steepest > MIN_MISSING_GRADIENT else np.inf
    if near.z >= 0 or entry >= min(MAX_MISSING_RANGE, distance):
        return absence > 0, _Drop(0.0, 0.0, 0.0, False)
    stop = min(distance, entry + MAX_DROP_LENGTH, -near.z / shallowest + MAX_FREE_GAP)
    # Level ground on both sides shows water or a pit, and no descent.
    is_proven = is_level and entry < RELIABLE_RETURN_RANGE
    is_proven |= steepest - tilt > PROVEN_SLOPE_FRACTION * limits.max_gradient
    is_proven &= absence == LOST and stop - entry >= MIN_MISSING_LENGTH
    return True, _Drop(near.distance, entry if is_proven else stop, stop, False)


@compile_inplace_kernel
def _append_span(
    spans: Array,
    count: int,
    kind: int,
    label: int,
    ranges: tuple[float, float],
    z: tuple[float, float],
) -> int:
    """Append a span between two `ranges`, unless it is empty, and return the new count."""
    if ranges[1] <= ranges[0] or count == len(spans):
        return count
    span = spans[count]
    span["kind"], span["label"] = kind, label
    span["start"], span["end"] = ranges
    span["start_z"], span["end_z"] = z
    return count + 1


@compile_inplace_kernel
def _append_drop(spans: Array, count: int, drop: _Drop, z: float, gradient: float) -> int:
    """Append `drop`, whose ground is below the line from `z` at the sensor with `gradient`."""
    unproven_kind = WEAK_DROP if drop.is_weak else POSSIBLE_DROP
    for kind, start in ((unproven_kind, drop.start), (PROVEN_DROP, drop.proven_start)):
        bounds = z + gradient * start, z + gradient * drop.end
        count = _append_span(spans, count, kind, l5.BACKGROUND, (start, drop.end), bounds)
    return count


@compile_inplace_kernel
def _trace_bearing(
    returns: Returns,
    heights: Array,
    kinds: Pixels,
    labels: Pixels,
    absences: Pixels,
    first: int,
    end: int,
    near: _Ground,
    tilt: float,
    limits: Limits,
    spans: Array,
    count: int,
) -> int:
    """Append the spans between the returns from `first` to `end`, and return the new count."""
    _, _, elevations, ranges, z = returns
    # Only while nothing has interrupted the ground can a span start from it.
    is_connected, near_label, marked_range, last_bin = True, l5.BACKGROUND, 0.0, BIN_COUNT
    for index in range(first, end + 1):
        is_last = index == end  # the sky
        kind = OBSTACLE if is_last else kinds[index]
        beam_bin = BIN_COUNT if is_last else get_beam_bin(elevations[index])
        if kind == IGNORED:  # a return above the headroom does not end the missing beams
            last_bin = beam_bin if heights[index] < 0 else last_bin
            continue
        distance, is_skipped = np.inf if is_last else 1.0 * ranges[index], False
        if beam_bin > last_bin + 1 and is_connected and near.distance:
            is_level = kind == GROUND and abs(z[index] - near.z) < limits.max_step
            is_skipped, drop = _test_absent_beams(
                absences, last_bin, beam_bin, near, distance, is_level, tilt, limits
            )
            count = _append_drop(spans, count, drop, near.z, 0.0)
        gap, last_bin = distance - near.distance, beam_bin
        if is_last or near.distance > limits.max_range:
            break
        if gap < MIN_SPAN_LENGTH:
            # An obstacle that is nearer than the last ground is above the beams that saw it.
            is_connected &= kind != COVERED and (kind != OBSTACLE or gap < -RAY_RANGE_TOLERANCE)
            continue

        level, drop = z[index] - max(heights[index], 0.0), _Drop(0.0, 0.0, 0.0, False)
        far_z, far_label = (
            (1.0 * z[index], labels[index]) if kind == GROUND else (level, l5.DRIVABLE)
        )
        if is_connected or kind == BELOW_GROUND:
            drop = _test_low_return(returns, kinds, index, end, near, tilt, limits)
        max_gap = MAX_FREE_GAP if kind == OBSTACLE else MAX_INTERPOLATED_GAP
        if drop.end:
            start = max(drop.start, marked_range)
            proven_start = max(drop.proven_start, start) if is_connected else drop.end
            drop, marked_range = _Drop(start, proven_start, drop.end, drop.is_weak), drop.end
            count = _append_drop(spans, count, drop, 0.0, z[index] / distance)
        elif (
            is_connected
            and near.distance
            and gap <= max_gap
            and not (is_skipped or kind == COVERED)
        ):
            # The span is drivable if either end is, and background unless both are ground.
            label = near_label if kind == OBSTACLE else max(far_label, near_label)
            is_navigable = min(far_label, near_label) > l5.BACKGROUND and label <= l5.DRIVABLE
            label = label if is_navigable else l5.BACKGROUND
            count = _append_span(
                spans, count, INTERPOLATED, label, (near.distance, distance), (near.z, far_z)
            )

        if kind in (GROUND, VEGETATION):
            gradient = near.gradient
            if not near.distance:  # a stray return in the blind ring must not become a rim
                level = min(level, near.level)
            elif is_connected and not drop.end:
                gradient = (gradient * TREND_LENGTH + level - near.level) / (TREND_LENGTH + gap)
            near, near_label, is_connected = (
                _Ground(distance, far_z, level, gradient),
                far_label,
                True,
            )
        elif kind != BELOW_GROUND:
            is_connected = False
    return count


@compile_inplace_kernel
def trace_spans(
    returns: Returns,
    heights: Array,
    kinds: Pixels,
    labels: Pixels,
    absences: Pixels,
    wheel_level: float,
    tilt: Array,
    limits: Limits,
    spans: Array,
) -> int:
    """Fill `spans`, of dtype SPAN, with the gaps that are ground or drops. Return their count.

    `absences` is from `BeamHistory`. `tilt` is dz/dx and dz/dy of the scan's plane in the fixed
    frame, since `max_slope` is measured against gravity.
    """
    starts, count, wheels = returns.starts, 0, _Ground(0.0, wheel_level, wheel_level, 0.0)
    for bearing in range(BEARING_COUNT):
        azimuth, first_span = (bearing + 0.5) / BEARINGS_PER_RADIAN - math.pi, count
        radial_tilt = tilt[0] * math.cos(azimuth) + tilt[1] * math.sin(azimuth)
        # A sensor with few columns leaves a bearing empty, which then copies the next one.
        source = bearing if starts[bearing] < starts[bearing + 1] else (bearing + 1) % BEARING_COUNT
        first, end = starts[source], starts[source + 1]
        count = _trace_bearing(
            returns,
            heights,
            kinds,
            labels,
            absences[source],
            first,
            end,
            wheels,
            radial_tilt,
            limits,
            spans,
            count,
        )
        for index in range(first_span, count):
            spans[index]["bearing"] = bearing
    return count
