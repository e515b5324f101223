import runpy
from pathlib import Path

import cv2
import numpy as np
import pytest

from warnav_perception.geometry.transforms import transform_points
from warnav_perception.mapping.grid import Costmap, GridGeometry
from warnav_perception.messages import Header
from warnav_perception.simulation.shapes import make_axis_pose

tcod_path = pytest.importorskip("tcod.path")
BENCHMARK_PATH = Path(__file__).parents[2] / "benchmarks/closed_loop.py"


@pytest.fixture(scope="module")
def benchmark():
    return runpy.run_path(str(BENCHMARK_PATH))


def test_resample_costmap_reads_cost_at_each_cell_in_odom(benchmark):
    cells = np.random.default_rng(0).integers(-1, 101, (200, 200), np.int8)
    costmap = Costmap(Header(0, "odom"), GridGeometry((-30, -90), 200, 0.1), cells, np.eye(4))
    centers = np.pad(benchmark["CELL_CENTERS"], [(0, 0), (0, 0), (0, 1)])
    for world_in_odom in (np.eye(4), make_axis_pose((1.23, -0.71, 0.4), "z", 0.1)):
        expected_costs = costmap.get_costs(transform_points(centers, world_in_odom)[..., :2])
        costs = benchmark["resample_costmap"](costmap, world_in_odom)
        assert np.mean(costs == expected_costs) > 0.999


@pytest.mark.slow
def test_path_costs_equal_those_of_tcod(benchmark):
    rng = np.random.default_rng(0)
    step_costs = (rng.integers(100, 5000, (60, 90)) * (rng.random((60, 90)) > 0.45)).astype(
        np.int32
    )
    expected_costs = tcod_path.maxarray(step_costs.shape, np.int32)
    expected_costs[20, 30] = 0
    tcod_path.dijkstra2d(expected_costs, step_costs, cardinal=5, diagonal=7, out=expected_costs)
    assert 0.3 < np.mean(expected_costs < benchmark["UNREACHABLE"]) < 0.6
    assert np.array_equal(benchmark["compute_path_costs"](step_costs, (20, 30)), expected_costs)


@pytest.mark.slow
def test_planner_reaches_goal_with_costmap_and_collides_with_zero_costs(benchmark, tmp_path):
    def run_episode(**settings):
        return benchmark["run_episode"]("masks", 505, failure_directory=tmp_path, **settings)

    assert run_episode().outcome == "reached the goal"
    assert not list(tmp_path.iterdir())
    zero_costs = dict.fromkeys(("cost_background", "cost_shadow", "cost_vehicle"), 0)
    assert run_episode(**zero_costs).outcome.startswith("collided")
    assert cv2.imread(str(tmp_path / "rgb_masks_505.png")).std() > 10


@pytest.mark.slow
@pytest.mark.parametrize(("sensor", "variant"), [("lidar", "model"), ("fused", "masks")])
def test_lidar_episode_maps_ground(benchmark, monkeypatch, sensor, variant):
    monkeypatch.setitem(benchmark["run_episode"].__globals__, "TIMEOUT", 2)
    result = benchmark["run_episode"](variant, 505, sensor, ("sweep", "drift"))
    assert not result.errors
    assert result.cell_counts[:, 3].sum() > 10000  # clear cells of known cost
