"""Detects discontinuities in time or odometry, which misplace what the map remembers."""

from enum import Enum, auto

import numpy as np

from warnav_perception.arrays import Array, Pose
from warnav_perception.geometry.transforms import compute_rotation_angle
from warnav_perception.messages import NANOSECONDS
from warnav_perception.tuning import (
    JUMP_ROTATION,
    JUMP_TRANSLATION,
    MAX_ACCELERATION,
    MAX_ANGULAR_SPEED,
    MAX_SPEED,
    SLIP_TRANSLATION,
    STAMP_JITTER_FRACTION,
    STATIONARY_ANGLE,
    STATIONARY_DISTANCE,
)


class Discontinuity(Enum):
    SLIP = auto()
    """The hazards are still near their cells, but remembered ground may now cover one."""
    JUMP = auto()
    """Time did not advance, or the motion is impossible."""


class JumpDetector:
    """Compares each pose with a constant-velocity prediction from the previous two."""

    def __init__(self) -> None:
        self._previous: tuple[int, Pose] | None = None
        self._velocity: Array | None = None
        self._rest: tuple[int, Pose] | None = None

    @property
    def stationary_duration(self) -> float:
        """For how long the robot had not moved, at the last pose (s)."""
        assert self._previous
        assert self._rest
        return (self._previous[0] - self._rest[0]) / NANOSECONDS

    def detect_discontinuity(self, stamp_ns: int, pose: Pose) -> Discontinuity | None:
        """Record `pose`, and return how it departs from the previous ones, if it does."""
        previous, velocity = self._previous, self._velocity
        self._previous, self._velocity = (stamp_ns, pose), None
        if (
            self._rest is None
            or np.linalg.norm(pose[:3, 3] - self._rest[1][:3, 3]) > STATIONARY_DISTANCE
            or compute_rotation_angle(pose, self._rest[1]) > STATIONARY_ANGLE
        ):
            self._rest = self._previous
        if previous is None:
            return None
        previous_stamp_ns, previous_pose = previous
        elapsed = (stamp_ns - previous_stamp_ns) / NANOSECONDS
        translation = pose[:3, 3] - previous_pose[:3, 3]
        max_rotation = JUMP_ROTATION + MAX_ANGULAR_SPEED * elapsed
        if elapsed <= 0 or compute_rotation_angle(pose, previous_pose) > max_rotation:
            return Discontinuity.JUMP
        residual, max_residual = translation, MAX_SPEED * elapsed
        if velocity is not None:
            residual = translation - velocity * elapsed
            max_residual = min(max_residual, MAX_ACCELERATION * elapsed**2)
        if np.linalg.norm(residual) > JUMP_TRANSLATION + max_residual:
            return Discontinuity.JUMP
        self._velocity = translation / elapsed
        if velocity is not None:
            # Uneven stamps explain some error along the path, and none across it.
            predicted = velocity * elapsed
            fraction = residual @ predicted / max(predicted @ predicted, 1e-12)
            residual -= np.clip(fraction, -STAMP_JITTER_FRACTION, STAMP_JITTER_FRACTION) * predicted
        is_slip = np.linalg.norm(residual[:2]) > SLIP_TRANSLATION + max_residual
        return Discontinuity.SLIP if is_slip else None
