"""Difficult recordings, mapped with the bundled models."""

import numpy as np
import pytest
from lidar_drives import is_low_cost
from messages import read_topic
from scipy.spatial import KDTree

from warnav_perception.bags.discovery import resolve_topics
from warnav_perception.bags.reader import Bag
from warnav_perception.bags.replay import BagReplay
from warnav_perception.geometry.transforms import transform_points
from warnav_perception.settings import Settings

pytestmark = pytest.mark.slow


def replay_bag(path, **settings):
    """Return the result of each frame."""
    with Bag(path) as bag:
        replay = BagReplay(bag, resolve_topics(Settings(**{"sensor": "lidar"} | settings), bag))
        results = list(replay.process_all_frames())
        replay.close()
    assert [result.error for result in results] == [None] * len(results)
    return results


def get_cell_centers(costmap, mask):
    cells = np.argwhere(mask)[:, ::-1] + 0.5 + costmap.geometry.first_cell
    return cells * costmap.geometry.resolution


@pytest.mark.parametrize("name", ["mid360_flat_ground", "multipath_specks"])
def test_empty_plane_has_no_lethal_cell(data, name):
    for result in replay_bag(data / "failing" / name / "bag"):
        assert not len(result.costmap.get_lethal_points())
    assert is_low_cost(result.costmap.cells).sum() > 5000


def test_ghosts_clear_after_three_scans(warnav, data, tmp_path):
    assert warnav("run", data / "failing/lidar_ghosts/bag", "--out", tmp_path)[0] == 0
    grids = read_topic(tmp_path / "bag", "/navigability/costmap")
    lethal_counts = [(grid.data == 100).sum() for grid in grids]
    assert lethal_counts[1] > 30  # the last scan with the objects
    assert set(lethal_counts[4:]) == {0}


def test_only_walls_are_lethal_under_ceiling(data):
    (result,) = replay_bag(data / "failing/tilted_lidar_ceiling/bag")
    costmap = result.costmap
    lethal = costmap.get_lethal_points()
    assert len(lethal) > 300
    assert ((lethal[:, 0] > lethal[:, 0].max() - 0.3) | (np.abs(lethal[:, 1]) > 5.6)).all()
    assert get_cell_centers(costmap, is_low_cost(costmap.cells))[:, 0].min() > -2


def test_image_before_first_scan_frees_nothing_behind_wall(data):
    for result in replay_bag(data / "failing/fused_image_first/bag", sensor="fused"):
        costmap = result.costmap
        centers = get_cell_centers(costmap, is_low_cost(costmap.cells)) - costmap.ground_pose[:2, 3]
        assert not ((centers[:, 0] > 6) & (np.abs(centers[:, 1]) < 0.7 * centers[:, 0])).any()
    assert len(centers) > 500


@pytest.mark.parametrize(
    ("path", "settings"),
    [
        ("failing/mast_shadows/bag", {"fixed_frame": "base_link"}),
        ("drives/husky_benches.mcap", {}),
    ],
)
def test_lethal_cells_near_husky_are_at_obstacle_returns(data, path, settings):
    obstacles, far_count, lethal_count = np.empty((0, 2)), 0, 0
    for result in replay_bag(data / path, **settings):
        scan = result.labeled_frame.scan
        pose = result.pose.get_scan_pose(scan.rotation)
        # The ground is level within 8 m, so the wheels' plane tells obstacles from it.
        heights = scan.points[2] + result.pose.extrinsics[2, 3]
        points = transform_points(scan.points.T[(heights > 0.1) & (heights < 2.2)], pose)
        obstacles = np.unique(np.vstack([obstacles, points[:, :2].round(1)]), axis=0)
        lethal = result.costmap.get_lethal_points()
        lethal = lethal[np.linalg.norm(lethal - pose[:2, 3], axis=1) < 8]
        far_count += (KDTree(obstacles).query(lethal)[0] > 0.4).sum()
        lethal_count += len(lethal)
    assert lethal_count > 100
    assert far_count < 0.02 * lethal_count
