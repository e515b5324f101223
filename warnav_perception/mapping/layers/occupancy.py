"""Obstacles that a LiDAR or depth camera measured, each as an interval of heights in a cell.

Instead of tracing every ray through the grid, each occupied cell looks up the rays that cross it.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from warnav_perception.arrays import Array
from warnav_perception.kernels import compile_inplace_kernel
from warnav_perception.labels import l5
from warnav_perception.mapping.layers.arrays import Float32, Uint8
from warnav_perception.mapping.layers.dynamic import DynamicObstacles
from warnav_perception.mapping.layers.elevation import Elevation
from warnav_perception.mapping.ranging.observation import GroundObservation, ScanFrame
from warnav_perception.mapping.ranging.profiles import INTERPOLATED
from warnav_perception.mapping.ranging.return_kinds import Limits
from warnav_perception.sensors.ranging.returns import Returns, compute_angle, count_rays
from warnav_perception.tuning import (
    CLEARING_HALF_ANGLE,
    CLEARING_MARGIN,
    CLEARING_MARGIN_PER_METER,
    CLEARING_SLACK,
    CONFIRMING_HIT_COUNT,
    INCONCLUSIVE_SCAN_COUNT,
    MAX_BEAM_SPACING,
    MAX_CLEARING_RANGE_RATIO,
    MAX_POLE_SCATTER,
    MAX_RETURN_COUNT,
    MIN_SUPPORTING_COUNT,
    OWNERSHIP_DURATION,
    PEDESTRIAN_HEIGHTS,
    RAY_RANGE_TOLERANCE,
    RAY_RANGE_TOLERANCE_PER_METER,
    SIMILAR_RANGE_RATIO,
    SPARSE_RANGE,
    STATIONARY_SCAN_COUNT,
    SUPPORT_DISTANCE,
    SUPPORT_HALF_ANGLE,
    SUPPORT_HEIGHT,
)

# Structures. Rays pass through a porous one, and most of them pass beside a pole.
POROUS, SOLID, POLE = range(3)
NO_EVIDENCE, INCONCLUSIVE, EMPTY = range(3)  # what rays show about an obstacle that they missed
MAX_VOTE = 3.0  # bounds `dynamic_vote` and `camera_vote`, so that a few scans can reverse them
ELEVATION_SLACK = 2e-3  # rad; the beams of one ring differ by less


class Occupancy(NamedTuple):
    hit_count: Uint8
    """The cell is an obstacle once this reaches CONFIRMING_HIT_COUNT."""
    clearing: Float32
    """The evidence against the obstacle since its last hit. At 1, it is removed."""
    bottom: Float32
    top: Float32
    height: Float32
    """Of the top above the ground (m)."""
    distance: Float32
    """The shortest range from which it was hit (m)."""
    time: Float32
    """Of the last hit."""
    structure: Uint8
    label: Uint8
    """The L5 class that it has while `dynamic_vote` is positive."""
    dynamic_vote: Float32
    camera_vote: Float32
    """Positive if cameras label it drivable."""
    return_count: Float32
    coherent_count: Float32
    """Of the returns that an adjacent beam confirms, as on a solid surface."""


class Rays(NamedTuple):
    """A scan as evidence against obstacles."""

    returns: Returns
    frame: ScanFrame
    max_elevation: float
    """The top of the sensor's field of view (rad)."""
    stationary_since: float
    """After this time, the same beams would hit an obstacle again, however thin it is."""


def find_pedestrians(occupancy: Occupancy) -> Array:
    is_dynamic = (occupancy.hit_count == CONFIRMING_HIT_COUNT) & (occupancy.dynamic_vote > 0)
    is_pedestrian: Array = is_dynamic & (occupancy.label == l5.PEDESTRIAN)
    return is_pedestrian


@compile_inplace_kernel
def _view_column(
    frame: ScanFrame, column: float, row: float, bottom: float, top: float
) -> tuple[float, float, float, float]:
    """Return the azimuth, range, and lowest and highest elevation of a vertical segment."""
    r, origin = frame.rotation, frame.origin
    dx, dy = column * frame.resolution - origin[0], row * frame.resolution - origin[1]
    dz, half_height = (bottom + top) / 2 - origin[2], (top - bottom) / 2
    x, y = r[0, 0] * dx + r[1, 0] * dy + r[2, 0] * dz, r[0, 1] * dx + r[1, 1] * dy + r[2, 1] * dz
    z, distance = r[0, 2] * dx + r[1, 2] * dy + r[2, 2] * dz, max(math.sqrt(x * x + y * y), 0.01)
    lean, rise = half_height * (r[2, 0] * x + r[2, 1] * y) / distance, half_height * r[2, 2]
    lowest, highest = (
        compute_angle(z - rise, distance - lean),
        compute_angle(z + rise, distance + lean),
    )
    return compute_angle(y, x), distance, lowest, highest


@compile_inplace_kernel
def _measure_scatter(hits: Array, hit_indices: Array, row: int, column: int) -> float:
    """Return the horizontal standard deviation (cells) of the hits in the 5 x 5 cells around."""
    count = sum_x = sum_y = sum_squares = 0.0
    for v in range(max(row - 2, 0), min(row + 3, len(hit_indices))):
        for u in range(max(column - 2, 0), min(column + 3, len(hit_indices))):
            if hit_indices[v, u] >= 0:
                hit, dx, dy = hits[hit_indices[v, u]], u - column, v - row
                count += hit["count"]
                sum_x += hit["sum_x"] + dx * hit["count"]
                sum_y += hit["sum_y"] + dy * hit["count"]
                sum_squares += hit["sum_squares"] + 2 * (dx * hit["sum_x"] + dy * hit["sum_y"])
                sum_squares += (dx * dx + dy * dy) * hit["count"]
    return math.sqrt(max(sum_squares / count - (sum_x / count) ** 2 - (sum_y / count) ** 2, 0))


@compile_inplace_kernel
def _find_bottom(hits: Array, hit_indices: Array, row: int, column: int, radius: int) -> float:
    """Return the lowest z of the cell's hits, and of hits within `radius` cells that reach them.

    An arm, or a return that range noise puts in the next cell, would otherwise seem to float.
    """
    bottom = own_bottom = hits[hit_indices[row, column]]["bottom"]
    for v in range(max(row - radius, 0), min(row + radius + 1, len(hit_indices))):
        for u in range(max(column - radius, 0), min(column + radius + 1, len(hit_indices))):
            if (
                hit_indices[v, u] >= 0
                and hits[hit_indices[v, u]]["top"] > own_bottom - SUPPORT_HEIGHT
            ):
                bottom = min(bottom, hits[hit_indices[v, u]]["bottom"])
    return float(bottom)


@compile_inplace_kernel
def _classify_structure(
    hit: Any, hits: Array, hit_indices: Array, returns: Returns, frame: ScanFrame, previous: int
) -> int:
    """Return the structure of `hit`, one of `hits`, and set whether adjacent beams support it."""
    row, column = divmod(hit["cell"], frame.grid_size)
    x, y = column + hit["sum_x"] / hit["count"], row + hit["sum_y"] / hit["count"]
    azimuth, distance, lowest, highest = _view_column(frame, x, y, hit["bottom"], hit["top"])
    slack = ELEVATION_SLACK + frame.resolution / 2 * abs(highest) / distance
    occluded_count, stopped_count, passed_count, _ = count_rays(
        returns,
        azimuth,
        max(SUPPORT_HALF_ANGLE, frame.resolution / 2 / distance),
        lowest - slack,
        highest + slack,
        distance,
        RAY_RANGE_TOLERANCE + RAY_RANGE_TOLERANCE_PER_METER * distance,
        -np.inf,
    )
    is_supported = stopped_count >= CONFIRMING_HIT_COUNT and 2 * stopped_count >= passed_count
    is_sparse = distance > SPARSE_RANGE and stopped_count >= 2 and not passed_count
    hit["is_supported"] = is_supported or is_sparse
    # A wall at a grazing angle gives separate columns too, but each has a nearer neighbor.
    is_column = hit["top"] - hit["bottom"] > SUPPORT_HEIGHT and 2 * occluded_count < stopped_count
    max_scatter = MAX_POLE_SCATTER / frame.resolution
    if (is_column or previous == POLE) and _measure_scatter(
        hits, hit_indices, row, column
    ) < max_scatter:
        return POLE
    return SOLID if hit["is_supported"] else POROUS


@compile_inplace_kernel
def add_hits(
    occupancy: Occupancy,
    hits: Array,
    hit_indices: Array,
    returns: Returns,
    frame: ScanFrame,
    now: float,
) -> None:
    """Add the scan's obstacle returns. One without support in adjacent beams must be repeated."""
    cells, radius = occupancy, round(SUPPORT_DISTANCE / frame.resolution)
    for hit in hits:
        at = row, column = divmod(hit["cell"], frame.grid_size)
        count = hit["count"]
        dx = (column + 0.5) * frame.resolution - frame.origin[0]
        dy = (row + 0.5) * frame.resolution - frame.origin[1]
        distance = math.sqrt(dx * dx + dy * dy)
        is_elsewhere = (
            hit["bottom"] > cells.top[at] + SUPPORT_HEIGHT
            or hit["top"] < cells.bottom[at] - SUPPORT_HEIGHT
        )
        if not cells.hit_count[at] or (is_elsewhere and cells.hit_count[at] < CONFIRMING_HIT_COUNT):
            cells.bottom[at], cells.top[at], cells.distance[at] = (
                hit["bottom"],
                hit["top"],
                distance,
            )
            cells.hit_count[at] = cells.structure[at] = cells.label[at] = 0
            cells.height[at] = cells.dynamic_vote[at] = cells.camera_vote[at] = 0
            cells.return_count[at] = cells.coherent_count[at] = 0

        # A solid that was measured from about as near need not be examined again.
        structure = cells.structure[at]
        hit["is_supported"] = structure == SOLID
        if structure != SOLID or distance < cells.distance[at] - SUPPORT_DISTANCE:
            cells.structure[at] = _classify_structure(
                hit, hits, hit_indices, returns, frame, structure
            )
            cells.distance[at] = min(cells.distance[at], distance)
        gain = CONFIRMING_HIT_COUNT if hit["is_supported"] else count
        cells.hit_count[at] = min(cells.hit_count[at] + gain, CONFIRMING_HIT_COUNT)
        cells.clearing[at], cells.time[at] = 0, now
        cells.top[at] = max(cells.top[at], hit["top"])
        cells.height[at] = max(cells.height[at], hit["height"])
        cells.bottom[at] = min(cells.bottom[at], hit["bottom"])
        if (
            structure != SOLID
            and cells.top[at] - cells.bottom[at] < cells.height[at] - SUPPORT_HEIGHT
        ):
            cells.bottom[at] = min(
                cells.bottom[at], _find_bottom(hits, hit_indices, row, column, radius - 1)
            )

        if hit["pedestrian_count"] or hit["vehicle_count"]:
            is_pedestrian = 2 * hit["pedestrian_count"] >= hit["vehicle_count"]
            cells.label[at] = l5.PEDESTRIAN if is_pedestrian else l5.VEHICLE
        vote = cells.dynamic_vote[at] + 2 * (hit["pedestrian_count"] + hit["vehicle_count"]) / count
        cells.dynamic_vote[at] = min(max(vote - 1, -MAX_VOTE), MAX_VOTE)
        vote = cells.camera_vote[at] + hit["camera_vote"] / count
        cells.camera_vote[at] = min(max(vote, -MAX_VOTE), MAX_VOTE)
        decay = min(1.0, MAX_RETURN_COUNT / (cells.return_count[at] + count))
        cells.return_count[at] = (cells.return_count[at] + count) * decay
        cells.coherent_count[at] = (cells.coherent_count[at] + hit["coherent_count"]) * decay

    # The sparse leaves of a bush are supported by its dense parts.
    for hit in hits:
        row, column = divmod(hit["cell"], frame.grid_size)
        if cells.hit_count[row, column] == CONFIRMING_HIT_COUNT:
            continue
        count = 0
        for v in range(max(row - radius, 0), min(row + radius + 1, frame.grid_size)):
            for u in range(max(column - radius, 0), min(column + radius + 1, frame.grid_size)):
                if hit_indices[v, u] >= 0 and hits[hit_indices[v, u]]["is_supported"]:
                    count += hits[hit_indices[v, u]]["count"]
        if count >= MIN_SUPPORTING_COUNT:
            cells.hit_count[row, column] = CONFIRMING_HIT_COUNT


@compile_inplace_kernel
def _test_rays(
    rays: Rays,
    row: int,
    column: int,
    bottom: float,
    top: float,
    structure: int,
    is_stationary: bool,
) -> int:
    """Return NO_EVIDENCE, INCONCLUSIVE or EMPTY for the interval from `bottom` to `top`."""
    returns, frame, max_elevation, _ = rays
    azimuth, distance, lowest, highest = _view_column(frame, column + 0.5, row + 0.5, bottom, top)
    # A ray that grazes the obstacle proves nothing, but a thin interval keeps its own beam.
    margin = (CLEARING_MARGIN + CLEARING_MARGIN_PER_METER * distance) / distance
    slack = ELEVATION_SLACK + frame.resolution / 2 * abs(highest) / distance
    min_z = distance * (math.tan(lowest) - margin)
    middle, margin = (lowest + highest) / 2, -slack if is_stationary else margin
    lowest, highest = min(lowest + margin, middle - slack), max(highest - margin, middle + slack)
    half_angle = max(CLEARING_HALF_ANGLE, 0.7 * frame.resolution / distance)
    tolerance = RAY_RANGE_TOLERANCE + RAY_RANGE_TOLERANCE_PER_METER * distance
    occluded_count, stopped_count, passed_count, is_dense = count_rays(
        returns, azimuth, half_angle, lowest, highest, distance, tolerance, min_z
    )
    if passed_count > stopped_count * CONFIRMING_HIT_COUNT:
        return EMPTY if structure != POLE or (is_dense and not stopped_count) else INCONCLUSIVE
    if occluded_count or stopped_count or lowest > max_elevation:
        return NO_EVIDENCE
    # No beam returned: the interval is between two rings, or there is only sky behind it.
    # A lower beam must have passed, or the sensor may be blind in this direction.
    passed_count = count_rays(
        returns, azimuth, half_angle, -math.pi, lowest, distance, tolerance, min_z
    )[2]
    is_crossed = min(highest, max_elevation) - lowest > MAX_BEAM_SPACING
    if not passed_count:
        return NO_EVIDENCE
    return EMPTY if structure == POROUS or (is_crossed and structure == SOLID) else INCONCLUSIVE


@compile_inplace_kernel
def clear_obstacles(
    occupancy: Occupancy,
    hit_indices: Array,
    ground: GroundObservation,
    rays: Rays,
    limits: Limits,
    clear_frames: int,
) -> None:
    """Count the scan against each obstacle that it did not hit."""
    cells, hit_counts, frame = occupancy, occupancy.hit_count, rays.frame
    for row in range(frame.grid_size):
        for column in range(frame.grid_size):
            if not hit_counts[row, column] or hit_indices[row, column] >= 0:
                continue
            at = (row, column)
            if hit_counts[at] < CONFIRMING_HIT_COUNT and cells.structure[at] != POLE:
                hit_counts[at] -= 1
                continue
            dx = (column + 0.5) * frame.resolution - frame.origin[0]
            dy = (row + 0.5) * frame.resolution - frame.origin[1]
            distance, top = math.sqrt(dx * dx + dy * dy), float(cells.top[at])
            if distance > limits.max_range:
                continue
            # What was taken for an obstacle from afar may prove to be the ground, or far above it.
            ground_z = np.nan
            if ground.return_count[at] or ground.span_kind[at] == INTERPOLATED:
                ground_z = (
                    ground.sum_z[at] / ground.return_count[at]
                    if ground.return_count[at]
                    else ground.span_z[at]
                )
            is_stationary = cells.time[at] >= np.float32(rays.stationary_since - 1e-3)
            is_near = distance < SIMILAR_RANGE_RATIO * cells.distance[at] + CLEARING_SLACK
            is_overhead = cells.bottom[at] > ground_z + limits.headroom + SUPPORT_HEIGHT
            if is_near and (top < ground_z + limits.max_step / 2 or is_overhead):
                verdict = EMPTY
            else:
                bottom, structure = float(cells.bottom[at]), int(cells.structure[at])
                verdict = _test_rays(rays, row, column, bottom, top, structure, is_stationary)
            if distance > MAX_CLEARING_RANGE_RATIO * (cells.distance[at] + CLEARING_SLACK):
                verdict = min(verdict, INCONCLUSIVE)
            scan_count = INCONCLUSIVE_SCAN_COUNT
            if verdict == EMPTY or hit_counts[at] < CONFIRMING_HIT_COUNT:
                scan_count = clear_frames
            elif is_stationary:
                scan_count = max(STATIONARY_SCAN_COUNT, clear_frames)
            cells.clearing[at] += 1.001 / scan_count * (verdict > NO_EVIDENCE)
            if cells.clearing[at] >= 1:
                hit_counts[at] = 0


@compile_inplace_kernel
def clear_dynamic_obstacles(
    dynamic: DynamicObstacles,
    occupancy: Occupancy,
    elevation: Elevation,
    rays: Rays,
    wheel_level: float,
    now: float,
) -> None:
    """Remove the cameras' pedestrians and vehicles that they have lost, where rays pass through."""
    until, frame, rotation = dynamic.until, rays.frame, rays.frame.rotation
    rays = Rays(rays.returns, frame, -math.pi, rays.stationary_since)  # the sky proves nothing
    for row in range(frame.grid_size):
        for column in range(frame.grid_size):
            if until[row, column] <= now:
                continue
            at = (row, column)
            if dynamic.time[at] > now - OWNERSHIP_DURATION or occupancy.hit_count[at]:
                continue
            dx = (column + 0.5) * frame.resolution - frame.origin[0]
            dy = (row + 0.5) * frame.resolution - frame.origin[1]
            plane_z = (wheel_level - rotation[0, 2] * dx - rotation[1, 2] * dy) / rotation[2, 2]
            z = float(elevation.height[at] if elevation.state[at] else frame.origin[2] + plane_z)
            bottom, top = z + PEDESTRIAN_HEIGHTS[0], z + PEDESTRIAN_HEIGHTS[1]
            if _test_rays(rays, row, column, bottom, top, SOLID, False) == EMPTY:
                until[at] = 0
