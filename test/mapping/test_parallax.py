"""What a moving camera measures beyond one mask: overhangs, and rising ground."""

import numpy as np
import pytest
from drives import Drive, sample_footprint, sample_rectangle
from lidar_drives import is_low_cost
from messages import make_transform
from scenes import Box, Cylinder, Robot, cast_rays
from scipy.spatial.transform import Rotation

from warnav_perception.labels import l5

parametrize_seeds = pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[pytest.mark.slow] * (seed > 0)) for seed in range(6)]
)


def sample_robot(seed):
    rng = np.random.default_rng(seed)
    return Robot(height=rng.uniform(1.1, 1.7), pitch=rng.uniform(8, 22)), rng


@parametrize_seeds
def test_barrier_arm_is_not_low_cost_and_clears_once_raised(seed):
    robot, rng = sample_robot(seed)
    x0, bottom = rng.uniform(7, 9), robot.height * rng.uniform(0.5, 0.78)
    arm, drive = Box((x0, x0 + 0.1), (-2.5, 2.5), bottom + 0.1, bottom=bottom), Drive(robot)
    for x in np.arange(0, x0 - 0.5, rng.uniform(0.1, 0.3)):
        costmap = drive.observe_scene([arm], x)
        if x0 - x < 2.8:
            costs = costmap.get_costs(sample_rectangle((x0 - 0.2, x0 + 0.3), (-0.5, 0.5), 0.1))
            assert (costs.reshape(-1, 10).max(0) >= 90).all(), x
    assert is_low_cost(costmap.get_costs(sample_rectangle((x0 - 3, x0 - 1), (-1, 1)))).all()
    drive.time += 3
    for distance in (4.5, 4, 3.5, 3, 2.5, 2):
        costmap = drive.observe_scene([], x0 - distance, time_step=0.3, repeat=4)
    assert is_low_cost(costmap.get_costs(sample_rectangle((x0 - 0.5, x0 + 0.5), (-1, 1)))).all()


def render_slope_mask(robot, objects, x, foot_x, gradient):
    """Return the mask of level ground that rises from `foot_x`, seen from the level part."""
    origin, rays = (
        np.array([x + robot.forward, 0, robot.height]),
        robot.rotation.apply(robot.lens.rays),
    )
    with np.errstate(all="ignore"):
        level = -origin[2] / rays[:, 2]
        slope = (origin[2] - gradient * (origin[0] - foot_x)) / (gradient * rays[:, 0] - rays[:, 2])
    depth = np.minimum(*(np.where(value > 0, value, np.inf) for value in (level, slope)))
    labels = np.where(depth < 60, l5.ROAD, l5.BACKGROUND)
    cast_rays(objects, origin, rays, labels, depth)
    return labels.astype(np.uint8).reshape(robot.lens.size[::-1])


@parametrize_seeds
def test_parallax_halves_range_error_on_rising_ground(seed):
    robot, rng = sample_robot(seed)
    gradient, moving, stationary = rng.uniform(0.06, 0.1), Drive(robot), Drive(robot)
    rocks = [Cylinder(rng.uniform(12, 13), y, 0.7, 3) for y in (-3.5, -1.5, 1.5, 3.5)]
    for x in np.arange(0, 5.1, 0.25):
        mask = render_slope_mask(robot, rocks, x, 6, gradient)
        for drive in (moving, stationary)[: 1 + (x == 5)]:
            drive.time += 0.2
            drive.add_transform(make_transform("odom", "base_link", (x, 0, 0), seconds=drive.time))
            drive.costmap = drive.process_mask(mask)
    footprints = np.vstack([sample_footprint(rock) for rock in rocks])
    with_parallax, without = (
        is_low_cost(drive.costmap.get_costs(footprints)).mean() for drive in (moving, stationary)
    )
    assert without > 0.5
    assert with_parallax < without / 2


@parametrize_seeds
def test_noisy_odometry_invents_no_hazard_on_open_lane(seed):
    robot, rng = sample_robot(seed)
    drive = Drive(robot)
    objects = [Box((x, x + 1.5), (y - 0.7, y + 0.7), 1.2) for x in (9, 13, 17) for y in (-3, 3)]
    for x in np.arange(0, 6, 0.2):
        drive.time += 0.1
        rotation = Rotation.from_euler("xyz", rng.normal(0, 0.3, 3), degrees=True)
        position = (1.05 * x, rng.normal(0, 0.01), 0.03 * x)
        drive.add_transform(make_transform("odom", "base_link", position, rotation, drive.time))
        costmap = drive.process_mask(robot.render_mask(objects, x))
    assert is_low_cost(costmap.get_costs(sample_rectangle((7, 14), (-1, 1)))).all()
