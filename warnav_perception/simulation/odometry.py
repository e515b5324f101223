"""Odometry that drifts in position, height and yaw as the robot travels."""

import numpy as np

from warnav_perception.arrays import Pose
from warnav_perception.simulation.features import DRIFT, create_feature_rng
from warnav_perception.simulation.shapes import make_axis_pose

# The random walk's standard deviations after 1 m of travel.
POSITION_NOISE, YAW_NOISE = 0.01, np.radians(0.1)  # m, rad


class DriftingOdometry:
    """Integrates the true motion with biases that follow from `seed`, and with a random walk.

    Roll and pitch do not drift, as an IMU measures gravity.
    """

    def __init__(self, seed: int) -> None:
        self._rng = rng = create_feature_rng(seed, DRIFT)
        biases = rng.uniform((0.01, 0.005, 0.05), (0.03, 0.02, 0.25)) * rng.choice([-1, 1], 3)
        self._scale = 1 + biases[0]
        self._height_bias, self._yaw_bias = biases[1], np.radians(biases[2])  # m and rad per m
        self._yaw_error = 0.0
        self.world_in_odom: Pose = np.eye(4)
        """Transforms true coordinates to `odom`, as of the latest motion."""

    def integrate_motion(self, start_pose: Pose, end_pose: Pose) -> None:
        """Update `world_in_odom` for a motion between two true poses of `base_link`."""
        step = end_pose[:3, 3] - start_pose[:3, 3]
        distance = np.linalg.norm(step)
        noise = np.sqrt(distance) * self._rng.standard_normal(4)
        self._yaw_error += self._yaw_bias * distance + YAW_NOISE * noise[3]
        rotation = make_axis_pose((0, 0, 0), "z", self._yaw_error)[:3, :3]
        position = (self.world_in_odom @ start_pose)[:3, 3] + self._scale * rotation @ step
        position += POSITION_NOISE * noise[:3] + (0, 0, self._height_bias * distance)
        translation = position - rotation @ end_pose[:3, 3]
        self.world_in_odom = make_axis_pose(translation, "z", self._yaw_error)
