"""The returns of a scan, sorted by direction so that kernels can walk along and across beams."""

import math
from typing import NamedTuple

import numpy as np

from warnav_perception.arrays import Array
from warnav_perception.kernels import compile_inplace_kernel, compile_kernel
from warnav_perception.tuning import POLE_SLOT_WIDTH

BEARING_COUNT = 512  # a power of two
BEARINGS_PER_RADIAN = BEARING_COUNT / (2 * math.pi)
ELEVATION_BIN_COUNT = 2048
ELEVATION_BINS_PER_RADIAN = ELEVATION_BIN_COUNT / math.pi
SLOT_COUNT = 8  # lateral intervals of POLE_SLOT_WIDTH, which together span a cell


class Returns(NamedTuple):
    """N returns in a level frame at the sensor, by bearing and then from the lowest beam up.

    The arrays are float32, and returns within one elevation bin are in no particular order.
    """

    starts: Array
    """The index of each bearing's first return, followed by N."""
    azimuths: Array
    """From -pi to pi (rad)."""
    elevations: Array
    """rad"""
    ranges: Array
    """The horizontal distance from the sensor (m)."""
    z: Array
    """m"""


@compile_kernel
def compute_angle(y: float, x: float) -> float:
    """Return atan2(y, x) within 2e-5 rad, from a polynomial that the compiler can vectorize."""
    ratio = min(abs(x), abs(y)) / np.maximum(max(abs(x), abs(y)), np.float32(1e-20))
    square = ratio * ratio
    series = np.float32(-0.0851330) + square * np.float32(0.0208351)
    series = np.float32(-0.3302995) + square * (np.float32(0.1801410) + square * series)
    angle = ratio * (np.float32(0.9998660) + square * series)
    angle = np.float32(math.pi / 2) - angle if abs(y) > abs(x) else angle
    angle = np.float32(math.pi) - angle if x < 0 else angle
    return -angle if y < 0 else angle  # type: ignore[no-any-return]


@compile_kernel
def get_bearing(azimuth: float) -> int:
    """Return the index of the bearing that contains `azimuth` (rad, at least -3 pi)."""
    position = (azimuth + np.float32(3 * math.pi)) * np.float32(BEARINGS_PER_RADIAN)
    return np.int32(position) & (BEARING_COUNT - 1)  # type: ignore[return-value]


@compile_kernel
def get_elevation_bin(elevation: float) -> int:
    position = elevation * np.float32(ELEVATION_BINS_PER_RADIAN) + np.float32(
        ELEVATION_BIN_COUNT / 2
    )
    return np.uint32(min(max(position, np.float32(0)), np.float32(ELEVATION_BIN_COUNT - 1)))  # type: ignore[return-value]


@compile_kernel
def compute_directions(points: Array) -> tuple[Array, Array, Array]:
    """Return the azimuth, elevation and horizontal range of each of `points` (3 x N)."""
    x, y, z = points[0], points[1], points[2]
    azimuths, elevations, ranges = np.empty_like(x), np.empty_like(x), np.empty_like(x)
    for index in range(len(x)):
        ranges[index] = np.sqrt(x[index] * x[index] + y[index] * y[index])
    for index in range(len(x)):
        azimuths[index] = compute_angle(y[index], x[index])
    for index in range(len(x)):
        elevations[index] = compute_angle(z[index], ranges[index])
    return azimuths, elevations, ranges


@compile_kernel
def sort_by_direction(azimuths: Array, elevations: Array) -> tuple[Array, Array]:
    """Return the order of `Returns`, and its `starts`, by a radix sort."""
    count = len(azimuths)
    bearings, bins = np.empty(count, np.uint16), np.empty(count, np.uint16)
    for index in range(count):
        bearings[index] = get_bearing(azimuths[index])
        bins[index] = get_elevation_bin(elevations[index])
    starts = np.zeros(BEARING_COUNT + 1, np.uint32)
    bin_cursors = np.zeros(ELEVATION_BIN_COUNT + 1, np.uint32)
    for index in range(count):
        starts[bearings[index] + 1] += 1
        bin_cursors[bins[index] + 1] += 1
    for cursors in (starts, bin_cursors):
        for index in range(1, len(cursors)):
            cursors[index] += cursors[index - 1]
    by_elevation, order = np.empty(count, np.uint32), np.empty(count, np.uint32)
    for index in range(count):
        by_elevation[bin_cursors[bins[index]]] = index
        bin_cursors[bins[index]] += 1
    cursors = starts.copy()
    for source in by_elevation:
        order[cursors[bearings[source]]] = source
        cursors[bearings[source]] += 1
    return order, starts.astype(np.int64)


@compile_inplace_kernel
def count_rays(
    returns: Returns,
    azimuth: float,
    half_angle: float,
    min_elevation: float,
    max_elevation: float,
    distance: float,
    tolerance: float,
    min_z: float,
) -> tuple[int, int, int, bool]:
    """Count the rays in an angular window (rad) by where they end relative to `distance` (m).

    Return how many end before it, within `tolerance` (m) of it, and beyond it, and whether the
    last kind are so dense that not even a pole can be between them. A ray that ends below `min_z`
    (m) has passed, as to the ground just behind.
    """
    starts, azimuths, elevations, ranges, z = returns
    occluded_count = stopped_count = passed_count = slots = 0
    first_bearing = get_bearing(azimuth - half_angle)
    bearing_count = (get_bearing(azimuth + half_angle) - first_bearing) % BEARING_COUNT + 1
    slack = 1 / ELEVATION_BINS_PER_RADIAN
    for step in range(bearing_count):
        bearing = (first_bearing + step) % BEARING_COUNT
        low, high = starts[bearing], starts[bearing + 1]
        end = high
        while low < high:
            middle = (low + high) >> 1
            if elevations[middle] < min_elevation - slack:
                low = middle + 1
            else:
                high = middle
        for index in range(low, end):
            if elevations[index] > max_elevation + slack:
                break
            offset = azimuths[index] - azimuth
            if abs(offset) > math.pi:
                offset -= math.copysign(2 * math.pi, offset)
            if abs(offset) > half_angle or not min_elevation <= elevations[index] <= max_elevation:
                continue
            if ranges[index] < distance - tolerance:
                occluded_count += 1
            elif ranges[index] <= distance + tolerance and z[index] >= min_z:
                stopped_count += 1
            else:
                passed_count += 1
                slot = offset * distance / POLE_SLOT_WIDTH + SLOT_COUNT / 2
                if 0 <= slot < SLOT_COUNT:
                    slots |= 1 << int(slot)
    return occluded_count, stopped_count, passed_count, slots == 2**SLOT_COUNT - 1
