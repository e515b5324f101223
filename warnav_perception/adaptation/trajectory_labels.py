"""Labels from the vehicle's trajectory: ground that it drove over is navigable."""

import cv2
import numpy as np

from warnav_perception.arrays import Array, Pose
from warnav_perception.geometry.sensor_pose import CameraPose
from warnav_perception.geometry.transforms import invert_pose, transform_points
from warnav_perception.tuning import JUMP_TRANSLATION

MAX_RANGE = 8.0  # m; beyond it, odometry has drifted and the path may be occluded
POSE_SPACING = 0.2  # m between the poses of a trajectory
WIDTH_FRACTION = 0.8  # of the vehicle's width


def project_trajectory(
    camera_pose: CameraPose, trajectory: list[Pose], vehicle_width: float, dynamic_mask: Array
) -> Array:
    """Return a mask of the pixels that show the `trajectory` driven after an image was taken.

    It ends at the first pixel of `dynamic_mask`, where a person or vehicle was standing.
    """
    edges = np.array([(0, 1, 0), (0, -1, 0)]) * WIDTH_FRACTION * vehicle_width / 2
    camera = camera_pose.camera.resize_to(dynamic_mask.shape[::-1])
    start = previous = camera_pose.ground_pose
    to_camera = invert_pose(start @ camera_pose.extrinsics)
    mask = np.zeros(dynamic_mask.shape, np.uint8)
    for index, pose in enumerate(trajectory):
        has_jumped = np.linalg.norm(pose[:3, 3] - previous[:3, 3]) > 2 * JUMP_TRANSLATION
        distance = max(float(np.linalg.norm(pose[:3, 3] - start[:3, 3])), index * POSE_SPACING)
        deviation = _measure_lateral_deviation(start, trajectory[: index + 1])
        if has_jumped or distance > MAX_RANGE or deviation > vehicle_width / 4:
            break
        corners = np.vstack(
            [transform_points(edges, previous), transform_points(edges[::-1], pose)]
        )
        polygon = np.transpose(camera.project(transform_points(corners, to_camera).T))
        previous = pose
        if (np.abs(polygon) < 1e4).all():
            segment = cv2.fillConvexPoly(
                np.zeros_like(mask), polygon.round().astype(np.int32), (1,)
            )
            if (segment & dynamic_mask).any():
                break
            mask[segment > 0] = 1
    return mask.view(bool)


def _measure_lateral_deviation(start: Pose, trajectory: list[Pose]) -> float:
    """Return the largest distance (m) from the straight line to the trajectory's end.

    An obstacle that the vehicle drove around would occlude that end.
    """
    x, y = (np.array([pose[:2, 3] for pose in trajectory]) - start[:2, 3]).T
    return float(np.abs(x * y[-1] - y * x[-1]).max() / max(np.hypot(x[-1], y[-1]), 1e-9))
