"""Selection of the returns that connect to the ground under the wheels.

The lowest return of each polar bin is a candidate. Ground grows outward from the wheels, one ring
of bins at a time. A candidate joins if a crossable step or slope leads to it from the last ground
in its own sector, or in an adjacent one. A platform, a desk or a ceiling therefore never joins.
"""

import math

import numpy as np

from warnav_perception.arrays import Array
from warnav_perception.kernels import compile_kernel
from warnav_perception.sensors.ranging.returns import (
    BEARING_COUNT,
    BEARINGS_PER_RADIAN,
    Returns,
    count_rays,
)
from warnav_perception.tuning import (
    GROUND_BIN_GROWTH,
    GROUND_BIN_LENGTH,
    GROUND_NOISE,
    MAX_BASE_HEIGHT,
    MAX_FACE_HEIGHT,
    MAX_GROUND_GRADIENT,
    MAX_LATERAL_GAP,
    MAX_RISE_LENGTH,
    MULTIPATH_DEPTH,
    MULTIPATH_DEPTH_RATIO,
    MULTIPATH_RANGE_RATIO,
    OCCLUDED_GRADIENT,
    SURFACE_CELL_SIZE,
    SURFACE_GRID_SIZE,
    TREND_LENGTH,
)

BEARINGS_PER_SECTOR = 2
SECTOR_COUNT = BEARING_COUNT // BEARINGS_PER_SECTOR
SECTOR_ANGLE = BEARINGS_PER_SECTOR / BEARINGS_PER_RADIAN  # rad
# The ring of bins for each multiple of GROUND_BIN_LENGTH in range.
_RANGES = np.arange(0, SURFACE_CELL_SIZE * SURFACE_GRID_SIZE / 2, GROUND_BIN_LENGTH)
RING_BY_RANGE = np.cumsum(
    GROUND_BIN_LENGTH / np.maximum(GROUND_BIN_LENGTH, GROUND_BIN_GROWTH * _RANGES)
).astype(np.int64)


def estimate_wheel_level(returns: Returns, sensor_height: float | None) -> float:
    """Return the z (m) of the ground under the sensor.

    `sensor_height` is from the extrinsics. The returns overrule it only if most of the nearest ones
    are lower, which shows a base frame above the ground. Higher ones may be a platform.
    """
    first_indices = returns.starts[:-1][np.diff(returns.starts) > 0]
    levels = np.sort(returns.z[first_indices])
    levels = levels[levels < 0]
    if not len(levels):
        return -(sensor_height or 0.0)
    if sensor_height is None:
        return float(levels[len(levels) // 3])
    level = float(levels[3 * len(levels) // 4])
    is_lower = GROUND_NOISE < -sensor_height - level < MAX_BASE_HEIGHT
    return level if is_lower else -sensor_height


@compile_kernel
def detect_multipath(returns: Returns) -> Array:
    """Return which returns lie alone beyond and below their neighbors, as reflections do."""
    starts, azimuths, elevations, ranges, z = returns
    is_multipath = np.zeros(len(z), np.bool_)
    for bearing in range(BEARING_COUNT):
        first, last = starts[bearing], starts[bearing + 1] - 1
        for index in range(first, last + 1):
            below = index - 1 if index > first else min(index + 1, last)
            above = index + 1 if index < last else max(index - 1, first)
            is_low = z[index] < min(z[below], z[above]) - MULTIPATH_DEPTH
            # A reflection lengthens the ray, so the depth grows by as much as the range.
            if is_low and z[index] < MULTIPATH_DEPTH_RATIO * min(z[below], z[above], 0):
                distance, elevation = float(ranges[index]), float(elevations[index])
                nearer_count, similar_count, _, _ = count_rays(
                    returns,
                    float(azimuths[index]),
                    SECTOR_ANGLE,
                    elevation - SECTOR_ANGLE / 2,
                    elevation + SECTOR_ANGLE / 2,
                    distance,
                    distance * (1 - 1 / MULTIPATH_RANGE_RATIO),
                    -np.inf,
                )
                is_multipath[index] = nearer_count >= 2 * similar_count
    return is_multipath


@compile_kernel
def _find_candidates(
    returns: Returns, is_multipath: Array, max_step: float, ring_by_range: Array
) -> tuple[Array, Array]:
    """Return each [ring, sector] bin's lowest return or -1, and whether it has a vertical face."""
    starts, _, _, ranges, z = returns
    candidates = np.full((ring_by_range[-1] + 1, SECTOR_COUNT), -1, np.int32)
    has_face = np.zeros(candidates.shape, np.bool_)
    lowest = np.empty(len(candidates), np.float32)
    for sector in range(SECTOR_COUNT):
        lowest[:] = np.inf
        first, end = (
            starts[sector * BEARINGS_PER_SECTOR],
            starts[(sector + 1) * BEARINGS_PER_SECTOR],
        )
        for is_second_pass in (False, True):
            for index in range(first, end):
                range_index = np.uint32(ranges[index] * np.float32(1 / GROUND_BIN_LENGTH))
                if range_index >= len(ring_by_range) or is_multipath[index]:
                    continue
                ring = ring_by_range[range_index]
                if is_second_pass:
                    has_face[ring, sector] |= max_step < z[index] - lowest[ring] < MAX_FACE_HEIGHT
                elif z[index] < lowest[ring]:
                    lowest[ring], candidates[ring, sector] = z[index], index
    return candidates, has_face


@compile_kernel
def _grow_ground(
    returns: Returns, candidates: Array, has_face: Array, wheel_level: float, max_step: float
) -> Array:
    ranges, z = returns.ranges, returns.z
    # For each sector: its last ground, and the gradient there.
    ground_range, ground_z = np.zeros(SECTOR_COUNT), np.full(SECTOR_COUNT, wheel_level)
    gradient = np.zeros(SECTOR_COUNT)
    # The level before the last dip, which the far side of a hole may return to.
    rim_z = np.full(SECTOR_COUNT, wheel_level)
    obstacle_range = np.full(SECTOR_COUNT, -1.0)  # of the last obstacle
    is_ground = np.zeros(candidates.shape, np.bool_)
    for ring in range(len(candidates)):
        # The first two laps go one way round, and the third the other way.
        for step in range(3 * SECTOR_COUNT):
            lap, sector = divmod(step, SECTOR_COUNT)
            sector = SECTOR_COUNT - 1 - sector if lap == 2 else sector
            index = candidates[ring, sector]
            if index < 0 or is_ground[ring, sector]:
                continue
            distance, height = ranges[index], z[index]
            source = (sector + (0, -1, 1)[lap]) % SECTOR_COUNT
            gap = distance - ground_range[source]
            rise = height - ground_z[source]
            residual = rise - gradient[source] * min(gap, MAX_RISE_LENGTH)
            is_face = has_face[ring, sector]
            if lap:
                length = math.hypot(gap, distance * SECTOR_ANGLE)
                limit = GROUND_NOISE + (0 if is_face else MAX_GROUND_GRADIENT * length)
                is_connected = length < MAX_LATERAL_GAP and abs(residual) < min(limit, max_step)
                is_connected &= ground_range[source] > 0
            elif is_face:
                is_connected = abs(residual) < GROUND_NOISE
            elif obstacle_range[sector] >= ground_range[sector] and rise > 0:
                limit = max_step + OCCLUDED_GRADIENT * (distance - obstacle_range[sector])
                is_connected = min(rise, residual) < limit
            else:
                limit = MAX_GROUND_GRADIENT * (min(gap, MAX_RISE_LENGTH) if rise > 0 else gap)
                is_connected = abs(rise) < max(max_step, limit, OCCLUDED_GRADIENT * gap)
                is_connected &= ground_range[sector] > 0 or height < 0
            if not lap and not is_face:
                is_connected |= ground_z[sector] < height < rim_z[sector] + GROUND_NOISE
            if is_connected:
                is_ground[ring, sector] = True
                trend = (gradient[source] * TREND_LENGTH + rise) / (TREND_LENGTH + abs(gap))
                gradient[sector] = gradient[source] if lap or is_face else trend
                decay = min(1.0, abs(gap) / (2 * MAX_RISE_LENGTH))
                rim_z[sector] = max(height, rim_z[source] + decay * (height - rim_z[source]))
                ground_range[sector], ground_z[sector] = distance, height
            if is_face if is_connected else not lap and -max_step < residual < 2 * MAX_FACE_HEIGHT:
                obstacle_range[sector] = distance
    return is_ground


def find_ground_returns(
    returns: Returns, is_multipath: Array, wheel_level: float, max_step: float
) -> Array:
    """Return the indices of the lowest return of each bin that is ground. Lengths are in m."""
    candidates, has_face = _find_candidates(returns, is_multipath, max_step, RING_BY_RANGE)
    indices: Array = candidates[_grow_ground(returns, candidates, has_face, wheel_level, max_step)]
    return indices
