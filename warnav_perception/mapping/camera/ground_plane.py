"""The ground ahead of a camera where nothing measures it: a plane along the path.

A body rocks on bumps and dives under braking, and one degree moves a contact at 15 m by metres.
The ground does neither: it lies along the path, at the body's mean tilt.
"""

from collections import deque
from dataclasses import replace

import numpy as np

from warnav_perception.arrays import Array, Pose
from warnav_perception.geometry.sensor_pose import CameraPose
from warnav_perception.geometry.transforms import align_with_z_axis, invert_pose
from warnav_perception.tuning import MAX_PATH_BIAS

SAMPLES = 16  # poses for each length of path


class GroundPlaneEstimator:
    def __init__(self, length: float) -> None:
        """`length` is how much path is averaged (m). With 0, the ground is the base's plane."""
        self._length = length
        self._path: deque[Pose] = deque()

    def level_pose(self, camera_pose: CameraPose) -> CameraPose:
        """Return the same camera pose, relative to the ground's plane instead of the body's."""
        if not self._length:
            return camera_pose
        poses = self._extend_path(camera_pose.ground_pose)
        normals = np.array([pose[:3, 2] for pose in poses])
        offsets = np.array([pose[:3, 3] for pose in poses]) - camera_pose.ground_pose[:3, 3]
        behind = np.linalg.norm(offsets, axis=1)
        recent = behind <= self._length
        up = _normalize_vector(normals[recent].mean(0))
        if behind[recent][0] > self._length / 2:
            forward = -_normalize_vector(offsets[recent][0])
            bias, gaze = forward @ up, (camera_pose.ground_pose @ camera_pose.extrinsics)[:3, 2]
            # A path that climbs more than the body points shows a body that dives. The height
            # in odometry often drifts or is left at 0, so it may only bring obstacles nearer.
            if abs(bias) < MAX_PATH_BIAS and bias * (forward @ gaze) > 0 and forward[2]:
                up -= bias * forward
        if behind[0] > 1.5 * self._length:
            # That is the ground just behind. Over a hill, carry its trend on to here; the trend
            # is taken over twice the length, or bumps would pass for one.
            up -= np.polyfit(behind, normals, 1)[0] * behind[recent].mean()
        up = _normalize_vector(up)
        rotation = align_with_z_axis(camera_pose.ground_pose[:3, :3].T @ up)
        return replace(
            camera_pose,
            extrinsics=rotation @ camera_pose.extrinsics,
            ground_pose=camera_pose.ground_pose @ invert_pose(rotation),
        )

    def _extend_path(self, pose: Pose) -> list[Pose]:
        """Sampled by distance, so that neither speed nor standing still changes the result."""
        path = self._path
        if not path or _compute_distance(path[-1], pose) >= self._length / SAMPLES:
            path.append(pose)
        while len(path) > 2 * SAMPLES + 1 or _compute_distance(path[0], pose) > 2 * self._length:
            path.popleft()
        return [*path] if path[-1] is pose else [*path, pose]


class HeightIntegrator:
    """Replaces odometry's z, which often drifts or stays at 0, by the climb that tilt implies."""

    def __init__(self) -> None:
        self._pose: Pose | None = None

    def correct_pose(self, ground_pose: Pose) -> Pose:
        pose = ground_pose.copy()
        if (previous := self._pose) is not None:
            normal = previous[:3, 2] + pose[:3, 2]
            pose[2, 3] = previous[2, 3] - normal[:2] @ (pose[:2, 3] - previous[:2, 3]) / normal[2]
        self._pose = pose
        return pose


def _normalize_vector(vector: Array) -> Array:
    unit: Array = vector / np.linalg.norm(vector)
    return unit


def _compute_distance(one: Pose, other: Pose) -> float:
    return float(np.linalg.norm(one[:3, 3] - other[:3, 3]))
