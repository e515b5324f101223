"""Converts a LiDAR driver's per-point time field to seconds relative to the cloud's stamp.

| Driver | Field | Type and unit | Relative to |
|---|---|---|---|
| Velodyne | time | float32, s | the stamp, which is at the last packet or the first |
| Ouster | t | uint32, ns | the stamp, at the first column |
| Hesai | timestamp | float64, s | the epoch; the stamp is at the first point |
| RoboSense | timestamp | float64, s | the epoch; the stamp is at the last point or the first |
| Livox driver 2 | timestamp | float64, ns | the epoch; the stamp is at the first point |
| Livox CustomMsg, converted | offset_time | uint32, ns | the stamp, at the first point |
| Nebula (Autoware) | time_stamp | uint32, ns | the stamp, at the start of the sweep |

One name has several definitions, so the unit and the origin are inferred from the values. The
plausible durations in seconds and in nanoseconds do not overlap, and exclude a sweep in ms or us.
"""

import numpy as np

from warnav_perception.arrays import Array
from warnav_perception.messages import NANOSECONDS

TIME_FIELD_NAMES = ("time", "t", "timestamp", "time_stamp", "offset_time")  # in order of preference
MIN_SWEEP_DURATION, MAX_SWEEP_DURATION = 0.001, 0.5  # s
MAX_TIME_RESOLUTION = 0.001  # s; float32 is coarser than this for most absolute times
# How far outside the points' times the stamp may be (s), as in a cloud cropped to one sector. The
# limit for absolute times is lower, because there a larger gap is an offset between two clocks.
MAX_RELATIVE_GAP, MAX_ABSOLUTE_GAP = 0.25, 0.1


def convert_point_times(values: Array, points: Array, stamp_ns: int) -> Array | None:
    """Return the time of each of `points` (N x 3) after `stamp_ns`, as finite float32 seconds.

    `values` is the time field. Return None unless it describes one sweep. The value of a missing
    return is ignored if it is implausible, since drivers leave it at zero or NaN.
    """
    if (times := _convert_values(values, stamp_ns)) is not None:
        return times
    x, y, z = points.T
    is_valid = np.isfinite(x) & np.isfinite(y) & np.isfinite(z) & ((x != 0) | (y != 0) | (z != 0))
    if is_valid.all() or (valid_times := _convert_values(values[is_valid], stamp_ns)) is None:
        return None
    times = np.full(len(values), valid_times[0], np.float32)
    times[is_valid] = valid_times
    return times


def _convert_values(values: Array, stamp_ns: int) -> Array | None:
    if not len(values):
        return None
    minimum, maximum = values.min(), values.max()
    span, is_float = maximum.item() - minimum.item(), values.dtype.kind == "f"
    unit = 1.0 if is_float and span <= MAX_SWEEP_DURATION else 1 / NANOSECONDS  # s
    if not MIN_SWEEP_DURATION <= span * unit <= MAX_SWEEP_DURATION:  # also if the span is NaN
        return None
    if is_float and np.spacing(abs(maximum)) * unit > MAX_TIME_RESOLUTION:
        return None
    # Ouster's driver clamps times at zero, which flattens most of a sweep whose stamp is late.
    if np.count_nonzero(values == minimum) > len(values) / 2:
        return None
    # Subtract in the field's own type, because float32 cannot hold an absolute time.
    times: Array = (values - minimum).astype(np.float32)
    times *= np.float32(unit)
    times += np.float32(_compute_start_time(minimum.item() * unit, span * unit, stamp_ns))
    return times


def _compute_start_time(earliest_time: float, duration: float, stamp_ns: int) -> float:
    """Return the sweep's start relative to `stamp_ns`, from the field's `earliest_time` (s)."""

    def compute_gap(start_time: float) -> float:
        return max(start_time, -start_time - duration, 0.0)

    absolute_start_time = earliest_time - stamp_ns / NANOSECONDS
    relative_gap, absolute_gap = compute_gap(earliest_time), compute_gap(absolute_start_time)
    # Both interpretations are plausible only just after a simulation's clock has started.
    if absolute_gap <= MAX_ABSOLUTE_GAP and absolute_gap < relative_gap:
        return absolute_start_time
    if relative_gap <= MAX_RELATIVE_GAP:
        return earliest_time
    # The times are on another clock, so the stamp may be at either end of the sweep. The middle
    # is wrong by half a sweep in both cases, which is half the largest error without deskewing.
    return -duration / 2
