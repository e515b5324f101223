"""Each kind of terrain, over seeded sizes, speeds, mounts and beam patterns.

WARNAV_SWEEP_SEEDS=FIRST:END selects other seeds. The everyday tests run one of them.
"""

import os

import numpy as np
import pytest
from drives import sample_footprint, sample_rectangle
from lidar_drives import BEAM_PATTERNS, SCAN_PERIOD, LidarDrive, is_low_cost, sample_lidar
from scans import (
    FAR,
    FLAT_TERRAIN,
    Grass,
    Profile,
    make_ramp_terrain,
    make_step_terrain,
    make_trench_terrain,
)
from scenes import Box, Cylinder, make_person
from scipy.spatial.transform import Rotation

from warnav_perception.geometry.transforms import make_pose
from warnav_perception.labels import l5
from warnav_perception.sensors.clouds import Cloud

SEEDS = range(*map(int, os.getenv("WARNAV_SWEEP_SEEDS", f"0:{len(BEAM_PATTERNS)}").split(":")))
pytestmark = pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[pytest.mark.slow] * (seed != SEEDS[0])) for seed in SEEDS]
)
MAX_RANGE = 12  # m; a smaller grid than the default makes the tests faster


def start_drive(seed, heights=(0.6, 1.6), **settings):
    lidar, rng = sample_lidar(seed, heights)
    return LidarDrive(lidar, max_range=MAX_RANGE, **settings), rng


def get_lowest_angle(lidar):
    """Return how far below the horizon the lowest beam straight ahead points (degrees)."""
    pitch = np.degrees(np.arcsin(lidar.rotation.apply([0, 0, 1])[0]))
    return pitch - lidar.field_of_view[0]


def get_blind_range(lidar):
    return lidar.height / np.tan(np.radians(get_lowest_angle(lidar)))


def get_lane_maxima(costmap, x):
    """Return the highest cost within the interval `x`, in each of ten lanes straight ahead."""
    return costmap.get_costs(sample_rectangle(x, (-0.5, 0.5), 0.1)).reshape(-1, 10).max(0)


def test_platform_stays_lethal_in_blind_ring(seed):
    drive, rng = start_drive(seed)
    height = rng.uniform(0.28, min(0.6, drive.lidar.height - 0.25))
    edge_x = get_blind_range(drive.lidar) + rng.uniform(2.5, 3.5)
    terrain, speed = make_step_terrain(edge_x, height), rng.uniform(1, 2)
    for x, costmap in drive.iterate_approach([], terrain, end_x=edge_x - 0.5, speed=speed):
        if edge_x - x < max(0.8 * get_blind_range(drive.lidar), 1):
            assert (get_lane_maxima(costmap, (edge_x - 0.2, edge_x + 0.2)) == 100).all(), x
    top = sample_rectangle((edge_x + 0.1, edge_x + 1), (-0.5, 0.5))
    assert is_low_cost(costmap.get_costs(top)).mean() < 0.3


def test_trench_is_marked_and_stays(seed):
    drive, rng = start_drive(seed)
    start_x, width = get_blind_range(drive.lidar) + rng.uniform(2.5, 3.5), rng.uniform(0.5, 1)
    terrain, speed = make_trench_terrain(start_x, width, rng.uniform(0.6, 1.5)), rng.uniform(1, 2)
    trench = sample_rectangle((start_x + 0.05, start_x + width - 0.05), (-0.5, 0.5))
    for x, costmap in drive.iterate_approach([], terrain, end_x=start_x - 0.5, speed=speed):
        if start_x - x < max(get_blind_range(drive.lidar) - width, 0.8):
            assert (costmap.get_costs(trench) >= 90).all(), x
    approach = sample_rectangle((start_x - 1.5, start_x - 0.4), (-0.5, 0.5))
    assert is_low_cost(costmap.get_costs(approach)).mean() > 0.95


def test_air_beyond_cliff_is_never_low_cost(seed):
    drive, rng = start_drive(seed)
    edge_x, depth = get_blind_range(drive.lidar) + rng.uniform(2, 3), rng.choice([1.2, 2, 12, 50])
    terrain, air = make_step_terrain(edge_x, -depth), sample_rectangle((0.1, 0.9), (-1, 1))
    for _, costmap in drive.iterate_approach([], terrain, end_x=edge_x - 0.5, speed=2):
        assert not is_low_cost(costmap.get_costs(np.add(air, (edge_x, 0)))).any()
    is_provable = get_lowest_angle(drive.lidar) > 30
    assert (get_lane_maxima(costmap, (edge_x, edge_x + 2)) >= (100 if is_provable else 90)).all()


def test_posts_are_mapped_at_true_positions_during_fast_turn(seed):
    drive, rng = start_drive(seed)
    speed, yaw_rate = rng.uniform(3, 6), rng.uniform(0.6, 1.2) * rng.choice([-1, 1])
    angles = rng.uniform(0, 1) + np.arange(5) * 2 * np.pi / 5
    posts = [Cylinder(7 * np.cos(angle), 7 * np.sin(angle), 0.12, 1.5) for angle in angles]

    def compute_pose(time):
        yaw, radius = yaw_rate * time, speed / yaw_rate
        position = radius * np.sin(yaw), radius * (1 - np.cos(yaw)), 0
        return make_pose(position, Rotation.from_euler("z", yaw).as_quat())

    for stamp in np.arange(3) * SCAN_PERIOD:
        rays = drive.lidar.compute_rays(drive.frame_count)
        slices = np.arange(len(rays)) % drive.lidar.column_count * 20 // drive.lidar.column_count
        points, times = np.empty(rays.shape, np.float32), np.float32(slices * SCAN_PERIOD / 20)
        for index in range(20):
            pose = compute_pose(stamp + index * SCAN_PERIOD / 20)
            beams = rays[slices == index]
            points[slices == index] = drive.lidar.cast_beams(
                beams, posts, FLAT_TERRAIN, 0, 0, pose
            )[0]
        twist = np.array([speed, 0, 0, 0, 0, yaw_rate])
        costmap = drive.map_cloud(Cloud(points, times=times), compute_pose(stamp), twist=twist)
    distances = np.array([post.compute_distance(costmap.get_lethal_points()) for post in posts])
    assert distances.min(1).max() < 0.1
    assert distances.min(0).max() < 0.3


def test_thin_pole_stays_lethal(seed):
    drive, rng = start_drive(seed)
    pole = Cylinder(rng.uniform(7, 9), rng.uniform(-0.7, 0.7), 0.01, rng.uniform(1, 2))
    is_marked = [
        pole.compute_distance(costmap.get_lethal_points()).min(initial=9) < 0.1
        for _, costmap in drive.iterate_approach(
            [pole], end_x=pole.x - 0.6, speed=rng.uniform(1, 2)
        )
    ]
    assert all(is_marked[is_marked.index(True) :])


def test_odometry_step_does_not_put_rock_on_low_cost_cells(seed):
    drive, rng = start_drive(seed, heights=(1.2, 1.8))
    rock = Cylinder(get_blind_range(drive.lidar) + 2, 0, 0.25, 0.4)
    x, _ = list(drive.iterate_approach([rock], end_x=rock.x - 0.8, speed=2))[-1]
    offset = rng.uniform(0.3, 1) * rng.choice([-1, 1])
    costmap = drive.observe_scene([rock], x=x + 0.2, odometry_error=make_pose((0, offset, 0)))
    assert not is_low_cost(
        costmap.get_costs(np.add(sample_footprint(rock, 0.05), (0, offset)))
    ).any()


def test_height_drift_in_odometry_neither_erases_nor_invents_obstacles(seed):
    drive, rng = start_drive(seed)
    rock = Cylinder(get_blind_range(drive.lidar) + 3, 0.5, 0.3, 0.4)
    drift = rng.uniform(0.05, 0.15) * rng.choice([-1, 1])  # m for each m of travel
    for x in np.arange(0, rock.x - 0.8, 0.2):
        tilt = Rotation.from_euler("xy", rng.normal(0, 0.4, 2), degrees=True).as_quat()
        costmap = drive.observe_scene(
            [rock], x=x, odometry_error=make_pose((0, 0, drift * x), tilt)
        )
    distances = rock.compute_distance(costmap.get_lethal_points())
    assert len(distances) >= 5
    assert distances.max() < 0.3


@pytest.mark.parametrize("use_true_labels", [False, True])
def test_pedestrian_crossing_blind_ring_leaves_no_wall(seed, use_true_labels):
    drive, rng = start_drive(seed, heights=(1.2, 1.6), use_true_labels=use_true_labels)
    x = rng.uniform(1.5, 2.5)
    for y in np.arange(-2.5, 2.5, rng.uniform(0.1, 0.2)):
        costmap = drive.observe_scene([pedestrian := make_person(x, y)])
        assert pedestrian.compute_distance(costmap.get_lethal_points()).min() < 0.1
    for _ in range(20):
        costmap = drive.observe_scene()
    assert not len(costmap.get_lethal_points())


def test_removed_obstacles_clear(seed):
    drive, rng = start_drive(seed)
    x = rng.uniform(1.8, 3)
    objects = [Box((x, x + 0.6), (1, 1.8), 1.5), Box((8, 11), (-3, -1.2), 1.5), make_person(-6, 1)]
    for _ in range(3):
        costmap = drive.observe_scene(objects)
    assert objects[0].compute_distance(costmap.get_lethal_points()).min() == 0
    for _ in range(20):
        costmap = drive.observe_scene()
    assert not len(costmap.get_lethal_points())


def test_dust_puff_gives_almost_no_lethal_cell(seed):
    drive, rng = start_drive(seed)
    center, radius = np.array([rng.uniform(3, 6), rng.uniform(-2, 2), 0]), rng.uniform(0.6, 1.5)

    def add_dust(points):
        directions = points / np.linalg.norm(points, axis=1, keepdims=True)
        samples = directions * (
            np.linalg.norm(center) + rng.uniform(-radius, radius, (len(points), 1))
        )
        is_inside = np.linalg.norm(drive.lidar.rotation.apply(samples) - center, axis=1) < radius
        is_inside &= np.linalg.norm(samples, axis=1) < np.linalg.norm(points, axis=1)
        indices = rng.permutation(np.flatnonzero(is_inside))[:30]
        points[indices] = samples[indices]

    drive.observe_scene()
    assert len(drive.observe_scene(edit_points=add_dust).get_lethal_points()) <= 3
    for _ in range(5):
        costmap = drive.observe_scene()
    assert not len(costmap.get_lethal_points())


def test_post_is_lethal_in_snow_and_snow_is_not(seed):
    drive, rng = start_drive(seed)
    post = Cylinder(rng.uniform(5, 7), rng.uniform(-2, 2), 0.05, 1.8)

    def add_snow(points):
        indices = rng.choice(len(points), len(points) // 1000)
        rays = drive.lidar.compute_rays(drive.frame_count)[indices]
        ranges = np.fmin(rng.uniform(0.8, 8, len(indices)), np.linalg.norm(points[indices], axis=1))
        points[indices] = rays * ranges[:, None]

    for _, costmap in drive.iterate_approach([post], end_x=2, speed=1, edit_points=add_snow):
        distances = post.compute_distance(costmap.get_lethal_points())
        assert (distances > 0.2).sum() <= 3
    assert distances.min() < 0.1
    assert (costmap.get_costs(sample_rectangle((-8, 4), (-8, 8), 0.1)) >= 90).sum() < 30


def test_multipath_returns_are_ignored(seed):
    drive, rng = start_drive(seed)

    def add_multipath(points):
        indices = rng.choice(len(points), len(points) // 500)
        points[indices] *= rng.uniform(1.5, 2.5, (len(indices), 1)).astype(np.float32)

    for _ in range(4):
        assert not len(drive.observe_scene(edit_points=add_multipath).get_lethal_points())


def test_empty_room_has_no_lethal_cell_and_unseen_floor_is_unknown(seed):
    drive, rng = start_drive(seed, heights=(0.4, 0.7))
    drive.lidar.field_of_view = (-7, 52)
    drive.lidar.rotation = Rotation.from_euler("y", rng.uniform(15, 30), degrees=True)
    drive = LidarDrive(drive.lidar, max_range=MAX_RANGE)
    ceiling = Box((-25, 25), (-25, 25), 4, bottom=rng.uniform(2.4, 3.5))
    for _ in range(5):
        costmap = drive.observe_scene([ceiling])
    assert not len(costmap.get_lethal_points())
    assert (costmap.get_costs(sample_rectangle((-10, -3), (-2, 2))) == -1).all()
    assert is_low_cost(costmap.get_costs(sample_rectangle((1.8, 3), (-1, 1)))).mean() > 0.8


def test_blocked_beams_leave_ground_unknown(seed):
    drive, rng = start_drive(seed)
    half_angle, lowest_angle = np.radians(rng.uniform(4, 15)), get_lowest_angle(drive.lidar)

    def block_beams(points):
        x, y, z = drive.lidar.rotation.apply(points).T
        azimuths, angles = np.arctan2(y, x), np.degrees(np.arctan2(-z, np.hypot(x, y)))
        is_behind_mast = np.abs(azimuths - np.pi / 2) < half_angle
        is_behind_bar = (np.abs(azimuths + 1) < 0.3) & (np.abs(angles - 0.7 * lowest_angle) < 2)
        points[is_behind_mast | is_behind_bar] = np.nan

    for _ in range(10):
        costmap = drive.observe_scene(edit_points=block_beams)
        assert not len(costmap.get_lethal_points())
    assert (costmap.get_costs(sample_rectangle((-0.1, 0.1), (6, 10))) == -1).all()


def test_descent_within_max_slope_is_passable(seed):
    drive, rng = start_drive(seed)
    crest_x, degrees = get_blind_range(drive.lidar) + rng.uniform(1, 2), rng.uniform(10, 18)
    terrain = make_ramp_terrain(crest_x, -degrees)
    for _, costmap in drive.iterate_approach([], terrain, end_x=crest_x + 3, speed=1.5):
        assert not len(costmap.get_lethal_points())
    if get_lowest_angle(drive.lidar) > degrees + 10:
        assert (get_lane_maxima(costmap, (crest_x, crest_x + 3)) < 90).all()


def test_cost_rises_with_slope(seed):
    costs = []
    for degrees in (0, 8, 14, 20, 32):
        drive, _ = start_drive(seed)
        foot_x = get_blind_range(drive.lidar) + 1
        costmap = drive.approach_scene([], make_ramp_terrain(foot_x, degrees), end_x=2, speed=3)
        costs.append(np.median(get_lane_maxima(costmap, (foot_x + 0.6, foot_x + 1.2))))
    assert (np.diff(costs) > 0).all(), costs
    assert (costs[0], costs[3] > 50, costs[3] < 90, costs[4]) == (0, True, True, 100)


def test_cost_rises_with_roughness(seed):
    costs = []
    for amplitude in (0, 0.04, 0.08):
        drive, rng = start_drive(seed, heights=(1.2, 1.6))
        start_x = get_blind_range(drive.lidar) + 1
        x = start_x + np.arange(13) * rng.uniform(0.18, 0.25)
        ridges = zip(x, amplitude * (np.arange(13) % 2), strict=True)
        costmap = drive.approach_scene([], Profile((-FAR, 0), *ridges, (FAR, 0)), end_x=3, speed=1)
        costs.append(costmap.get_costs(sample_rectangle((x[2], x[8]), (-0.5, 0.5))).mean())
        assert not len(costmap.get_lethal_points())
    assert costs[0] == 0
    assert costs[0] <= costs[1] < costs[2], costs


def test_grass_is_passable_with_camera_but_solid_inside_is_lethal(seed):
    drive, rng = start_drive(seed, heights=(0.9, 1.6))
    start_x = get_blind_range(drive.lidar) + 1
    grass = Grass((start_x, start_x + 5), rng.uniform(0.3, 0.42), rng.uniform(0.3, 1.5))
    rock = Box((start_x + 0.8, start_x + 1.3), (1.5, 2.1), grass.top)
    costmap = drive.approach_scene([grass, rock], end_x=3, speed=1, camera_label=l5.DRIVABLE)
    costs = costmap.get_costs(sample_rectangle((start_x, start_x + 3), (-1.5, 1)))
    assert (costs == 100).mean() < 0.01
    assert (costs >= 0).mean() > 0.95
    assert costs.mean() > 25
    assert (rock.compute_distance(costmap.get_lethal_points()) < 0.1).sum() >= 4
    without_camera = start_drive(seed, heights=(0.9, 1.6))[0].approach_scene([grass], speed=1)
    assert len(without_camera.get_lethal_points()) > 100
