"""The LiDAR costmap on synthetic scans.

Unless a test uses the true labels, every return is labeled road, as if the network had failed
completely, so that geometry alone must detect each hazard.
"""

import numpy as np
import pytest
from drives import sample_rectangle
from lidar_drives import LidarDrive, is_low_cost
from scans import Lidar, make_pit_terrain, make_ramp_terrain, make_step_terrain
from scenes import Box, Cylinder, make_person
from scipy.spatial.transform import Rotation

from warnav_perception.geometry.transforms import make_pose

SPARSE, DENSE = Lidar(16, (-15, 15)), Lidar(64, (-25, 3), 1.7)
LIDARS = {
    "16": SPARSE,
    "32": Lidar(),
    "64": DENSE,
    "tilted": Lidar(32, (-22, 22), 1.0, Rotation.from_euler("y", 20, degrees=True)),
    "inverted": Lidar(32, (-15, 25), 1.0, Rotation.from_euler("x", 180, degrees=True)),
    "scattered": Lidar(48, scattered=True),
}
parametrize_lidars = pytest.mark.parametrize(
    "lidar",
    [
        pytest.param(lidar, id=name, marks=[pytest.mark.slow] * (name not in ("16", "64")))
        for name, lidar in LIDARS.items()
    ],
)


@parametrize_lidars
def test_open_ground_is_low_cost_with_no_hazard(lidar):
    costmap = LidarDrive(lidar).observe_scene()
    assert is_low_cost(costmap.get_costs(sample_rectangle((4.8, 7.3), (-1, 1)))).mean() > 0.97
    assert (costmap.cells > 80).sum() < (60 if lidar.scattered else 1)
    assert not len(costmap.get_lethal_points())


@parametrize_lidars
def test_obstacles_are_lethal_at_true_positions(lidar):
    objects = [Cylinder(7, 1, 0.05, 2), Box((6, 7), (-3, -2), 0.5), make_person(9, 3)]
    lethal = LidarDrive(lidar).approach_scene(objects).get_lethal_points()
    distances = np.array([obstacle.compute_distance(lethal) for obstacle in objects])
    assert distances.min(1).max() < 0.1
    assert distances.min(0).max() < 0.25


@parametrize_lidars
def test_crater_is_lethal_with_no_low_cost_cells(lidar):
    costmap = LidarDrive(lidar).approach_scene([], make_pit_terrain(7.5, 0, 1.0, 0.7), end_x=2.5)
    points = sample_rectangle((6, 9), (-1.5, 1.5))
    costs = costmap.get_costs(points[np.hypot(*(points - (7.5, 0)).T) < 0.8])
    assert not is_low_cost(costs).any()
    assert (costs == 100).mean() > 0.15
    assert np.hypot(*(costmap.get_lethal_points() - (7.5, 0)).T).max() < 1.5


@pytest.mark.parametrize("lidar", [SPARSE, DENSE], ids=["16", "64"])
def test_missing_returns_are_not_interpolated_as_ground(lidar):
    def add_puddle(points):
        points[(np.abs(points[:, 0] - 6.2) < 0.9) & (np.abs(points[:, 1]) < 1)] = np.nan

    costmap = LidarDrive(lidar).observe_scene(edit_points=add_puddle)
    assert (costmap.get_costs(sample_rectangle((5.6, 6.8), (-0.7, 0.7))) >= 90).all()


def test_water_becomes_lethal_as_reliable_beams_reach_it():
    drive = LidarDrive(Lidar())
    for x in np.arange(0, 10, 0.3):

        def add_puddle(points, x=x):
            points[np.hypot(points[:, 0] + x - 14, points[:, 1]) < 1] = np.nan

        costmap = drive.observe_scene(x=x, edit_points=add_puddle)
    costs = costmap.get_costs(sample_rectangle((13.4, 14.6), (-0.6, 0.6)))
    assert (costs >= 90).all()
    assert (costs == 100).mean() > 0.5


@pytest.mark.parametrize("depth", [1.0, 50.0])
@parametrize_lidars
def test_drop_off_is_high_cost_and_lethal_within_lethal_shadow_range(lidar, depth):
    """From 5 m, no beam is steep enough to tell this drop from a passable descent."""
    for radius, expected_cost in ((0, 90), (6.5, 100)):
        drive = LidarDrive(lidar, lethal_shadow_within=radius)
        costmap = drive.approach_scene([], make_step_terrain(7, -depth))
        costs = costmap.get_costs(sample_rectangle((7.2, 9), (-1, 1), 0.1)).reshape(-1, 20)
        assert not is_low_cost(costs).any()
        assert (costs.max(0) == expected_cost).mean() > 0.9


@pytest.mark.parametrize(("degrees", "is_lethal"), [(15, False), (-8, False), (35, True)])
@parametrize_lidars
def test_slope_is_lethal_only_above_max_slope(lidar, degrees, is_lethal):
    costs = (
        LidarDrive(lidar)
        .observe_scene([], make_ramp_terrain(5, degrees))
        .get_costs(sample_rectangle((6, 7.5), (-1, 1)))
    )
    assert (costs == 100).any() == is_lethal
    assert (
        is_low_cost(costs).mean() < 0.02
        if is_lethal
        else degrees < 0 or is_low_cost(costs).mean() > 0.9
    )


def test_max_slope_includes_vehicle_tilt():
    uphill = Rotation.from_euler("y", -15, degrees=True)
    assert (
        LidarDrive(DENSE)
        .observe_scene(
            [], make_ramp_terrain(5, 15), odometry_error=make_pose((0, 0, 0), uphill.as_quat())
        )
        .get_costs(sample_rectangle((6, 7), (-1, 1)))
        == 100
    ).any()


@pytest.mark.parametrize(
    ("height", "limit", "lethal"), [(0.12, 0.2, False), (0.3, 0.2, True), (0.3, 0.4, False)]
)
def test_step_is_lethal_only_above_max_step(height, limit, lethal):
    costmap = LidarDrive(DENSE, max_step=limit).observe_scene([], make_step_terrain(6, height))
    costs = costmap.get_costs(sample_rectangle((5.8, 6.4), (-1, 1), 0.1)).reshape(-1, 20)
    assert (costs == 100).any(0).mean() == lethal


@pytest.mark.parametrize(("bottom", "lethal"), [(2.3, False), (1.5, True)])
def test_overhang_is_lethal_only_below_headroom(bottom, lethal):
    costmap = LidarDrive(Lidar()).observe_scene(
        [Box((7, 7.3), (-3, 3), bottom + 0.3, bottom=bottom)]
    )
    assert bool(len(costmap.get_lethal_points())) == lethal


@pytest.mark.parametrize(("height", "bottom", "top"), [(0.6, 1.5, 1.8), (1.2, 0.7, 0.8)])
def test_ground_under_overhang_does_not_clear_it(height, bottom, top):
    drive, bar = (
        LidarDrive(Lidar(16, (-15, 15), height)),
        Box((7, 7.2), (-3, 3), top, bottom=bottom),
    )
    costs = [
        drive.observe_scene([bar], x=x).get_costs(sample_rectangle((6.9, 7.2), (-0.1, 0.1))).max()
        for x in np.arange(0, 5.5, 0.25)
    ]
    assert set(costs[costs.index(100) :]) == {100}


def test_ground_under_car_is_not_free_but_ground_behind_rock_is():
    car, rock = Box((7, 9), (-2, 0), 1.5, bottom=0.45), Box((7, 7.3), (1, 3), 0.3)
    costmap = LidarDrive(Lidar(64, (-25, 15), 1.2)).observe_scene([car, rock])
    assert not np.isin(costmap.get_costs(sample_rectangle((7.3, 9), (-1.7, -0.3))), range(81)).any()
    assert np.isin(costmap.get_costs(sample_rectangle((10.3, 10.9), (2, 3))), range(81)).all()


def test_downward_step_and_drop_under_canopy_are_lethal():
    roof = Box((4, 20), (-9, 9), 2.6, bottom=2.3)
    for scene in (([], make_step_terrain(7, -0.3)), ([roof], make_step_terrain(7, -50))):
        costs = (
            LidarDrive(Lidar(48, (-40, 15)))
            .approach_scene(*scene, end_x=6)
            .get_costs(sample_rectangle((6.9, 9), (-1, 1), 0.1))
        )
        assert (costs.reshape(-1, 20) == 100).any(0).mean() > 0.9


@pytest.mark.parametrize("use_true_labels", [False, True])
def test_moving_pedestrian_leaves_no_stale_cells_between_sparse_rings(use_true_labels):
    drive = LidarDrive(SPARSE, use_true_labels)
    for y in np.arange(-2, 2, 0.15):
        costmap = drive.observe_scene([make_person(8.5, y)])
    assert len(lethal := costmap.get_lethal_points()) > 0
    assert make_person(8.5, y).compute_distance(lethal).max() < 0.7


def test_self_mask_removes_body_and_blind_zone_hazard_persists():
    mast = Box((-0.9, -0.8), (-0.1, 0.1), 1.5)
    assert len(LidarDrive(DENSE).observe_scene([Box(mast.x, mast.y, 1.8)]).get_lethal_points())
    assert not len(
        LidarDrive(DENSE, body_back=1).observe_scene([Box(mast.x, mast.y, 1.8)]).get_lethal_points()
    )
    rock = Cylinder(6, 0.8, 0.2, 0.35)
    assert (
        rock.compute_distance(
            LidarDrive(DENSE).approach_scene([rock], end_x=5).get_lethal_points()
        ).min()
        < 0.1
    )
