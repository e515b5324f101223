"""Estimates the robot's velocity from its poses, and rejects a discontinuity in odometry.

A twist has shape (6,): the linear (m/s) and then the angular (rad/s) velocity of a frame,
expressed in that frame.
"""

from collections.abc import Callable

import cv2
import numpy as np

from warnav_perception.arrays import Array, Pose
from warnav_perception.errors import TransformError
from warnav_perception.geometry.transforms import invert_pose
from warnav_perception.messages import NANOSECONDS
from warnav_perception.tuning import MAX_ANGULAR_SPEED, MAX_SPEED

# Bounds on the linear (m/s) and the angular (rad/s) speed of a ground vehicle.
MAX_SPEEDS = (MAX_SPEED, MAX_ANGULAR_SPEED)
# A twist must be within these bounds of the twist at one of REFERENCE_LAGS_NS before it. The lags
# are far enough apart that one interpolated jump cannot affect two of the three intervals.
MAX_VELOCITY_CHANGES = (2.5, 2.0)
REFERENCE_LAGS_NS = (NANOSECONDS // 5, 2 * NANOSECONDS // 5)


def compute_twist(start_pose: Pose, end_pose: Pose, duration: float) -> Array:
    """Return the constant twist that moves `start_pose` to `end_pose` in `duration` seconds."""
    motion = invert_pose(start_pose) @ end_pose
    rotation_vector = cv2.Rodrigues(np.ascontiguousarray(motion[:3, :3]))[0].ravel()
    (x, y, z), angle = rotation_vector, float(np.linalg.norm(rotation_vector))
    skew = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    # The logarithm of SE(3). The coefficient tends to 1/12 for a small angle.
    coefficient = (1 - angle / 2 / np.tan(angle / 2)) / angle**2 if angle > 1e-3 else 1 / 12
    displacement = (np.eye(3) - skew / 2 + coefficient * skew @ skew) @ motion[:3, 3]
    twist: Array = np.concatenate([displacement, rotation_vector]) / duration
    return twist


def estimate_twist(lookup_pose: Callable[[int], Pose], start_ns: int, end_ns: int) -> Array | None:
    """Return the mean twist from `start_ns` to `end_ns`, or None if odometry jumped in between.

    `lookup_pose(stamp_ns)` raises TransformError for an unavailable pose. That error is propagated
    for `start_ns` and `end_ns`.
    """

    def compute_lagged_twist(lag_ns: int) -> Array:
        start_pose, end_pose = lookup_pose(start_ns - lag_ns), lookup_pose(end_ns - lag_ns)
        return compute_twist(start_pose, end_pose, (end_ns - start_ns) / NANOSECONDS)

    twist = compute_lagged_twist(0)
    if not _is_within_bounds(twist, MAX_SPEEDS):
        return None
    has_reference = False
    for lag_ns in REFERENCE_LAGS_NS:
        try:
            reference = compute_lagged_twist(lag_ns)
        except TransformError:
            break
        if _is_within_bounds(twist - reference, MAX_VELOCITY_CHANGES):
            return twist
        has_reference = True
    return None if has_reference else twist


def _is_within_bounds(twist: Array, bounds: tuple[float, float]) -> bool:
    return bool((np.linalg.norm(twist.reshape(2, 3), axis=1) <= bounds).all())
