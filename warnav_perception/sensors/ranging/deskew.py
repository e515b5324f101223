"""Correction of a sweep for the sensor's motion during it."""

import numpy as np

from warnav_perception.arrays import Array
from warnav_perception.kernels import compile_kernel


def deskew_points(points: Array, times: Array, twist: Array, sensor_position: Array) -> Array:
    """Return `points` (3 x N, level, from the sensor) as measured at time 0, and not at `times`.

    `times` are in s. `twist` is the ground frame's linear (m/s) and angular (rad/s) velocity, and
    `sensor_position` is in that frame (m).
    """
    velocity = twist[:3] + np.cross(twist[3:], sensor_position)
    return _integrate_motion(points, times.astype(np.float32), np.r_[velocity, twist[3:]])


@compile_kernel
def _integrate_motion(points: Array, times: Array, twist: Array) -> Array:
    """Apply the exponential of `twist` to second order, which is exact to 1 cm at 20 m, 1 rad/s."""
    vx, vy, vz, wx, wy, wz = twist[0], twist[1], twist[2], twist[3], twist[4], twist[5]
    moved = np.empty_like(points)
    for index in range(len(times)):
        x, y, z, time = points[0, index], points[1, index], points[2, index], times[index]
        dx, dy, dz = vx + wy * z - wz * y, vy + wz * x - wx * z, vz + wx * y - wy * x
        moved[0, index] = x + time * (dx + time / 2 * (wy * dz - wz * dy))
        moved[1, index] = y + time * (dy + time / 2 * (wz * dx - wx * dz))
        moved[2, index] = z + time * (dz + time / 2 * (wx * dy - wy * dx))
    return moved
