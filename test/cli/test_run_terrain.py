"""The terrain map in the bag and video of `warnav run`, and the warning about self-returns."""

import re

import cv2
import messages
import numpy as np
import pytest
from messages import get_costs, read_topic
from terrain_drive import (
    MAST_X,
    MAST_Y,
    SETTINGS,
    START,
    check_terrain,
    get_layer_values,
    make_entries,
)

from warnav_perception.bags.preview import ELEVATION_PANEL_LEFT, PANEL_HEIGHT
from warnav_perception.messages import Header, read_header
from warnav_perception.sensors.message_builders import build_grid_map_message
from warnav_perception.visualization import COST_COLORS, HEIGHT_COLORS, HEIGHT_TICKS

pytestmark = pytest.mark.slow

BODY_WARNING = "LiDAR returns move with the vehicle"


@pytest.fixture
def run_drive(warnav, tmp_path):
    """A function that runs a drive into `tmp_path`/out, and returns the standard error."""

    def run_drive(entries, *options, **settings):
        bag = tmp_path / "in"
        if not bag.exists():
            messages.write_bag(bag, entries)
        options += tuple(f"--set={name}={value}" for name, value in (SETTINGS | settings).items())
        exit_code, _, stderr = warnav("run", bag, "--out", tmp_path / "out", "--force", *options)
        assert exit_code == 0, stderr
        return stderr

    return run_drive


def read_last_frame(path):
    video, frame = cv2.VideoCapture(str(path)), None
    while (result := video.read())[0]:
        frame = result[1]
    return frame


def test_grid_map_of_rectangular_grid_has_each_cell_at_its_position():
    values = np.arange(6, dtype=np.float32).reshape(2, 3)  # [y, x]
    spec = build_grid_map_message(Header(0, "odom"), {"z": values}, ["z"], (10.0, -4.0), 0.5)
    grid_map = messages.build_message(spec)
    centers = np.array([(x, y) for y in (-3.75, -3.25) for x in (10.25, 10.75, 11.25)])
    assert get_layer_values(grid_map, "z", centers).tolist() == [0, 1, 2, 3, 4, 5]
    assert [(dim.size, dim.stride) for dim in grid_map.data[0].layout.dim] == [(2, 6), (3, 3)]


def test_terrain_flag_records_layers_at_terrain_rate(run_drive, tmp_path):
    stderr = run_drive(make_entries(7), "--terrain", terrain_rate=5)
    grid_maps = read_topic(tmp_path / "out/bag", "/navigability/terrain")
    costmaps = read_topic(tmp_path / "out/bag", "/navigability/costmap")
    assert [*map(read_header, grid_maps)] == [*map(read_header, costmaps[::2])]
    assert grid_maps[-1].layers == ["elevation", "variance", "slope", "step", "roughness", "class"]
    assert grid_maps[-1].basic_layers == ["elevation"]
    check_terrain(grid_maps[-1])
    assert BODY_WARNING not in stderr


def test_video_shows_elevation_and_bag_has_no_terrain_by_default(run_drive, tmp_path):
    run_drive(make_entries(7))
    assert not read_topic(tmp_path / "out/bag", "/navigability/terrain")
    panel = read_last_frame(tmp_path / "out/preview.mp4")[:PANEL_HEIGHT, ELEVATION_PANEL_LEFT:]

    def get_color(forward, left):
        scale = PANEL_HEIGHT / 14  # pixels per metre, with 3 m behind the robot
        return panel[round((11 - forward) * scale), round((7 - left) * scale)].astype(float)

    def read_height(forward, left):
        """Return the height on the scale with the nearest colour, whatever its brightness."""
        colors = HEIGHT_COLORS[:, 0] / np.linalg.norm(HEIGHT_COLORS[:, 0], axis=1, keepdims=True)
        index = np.argmax(colors @ get_color(forward, left))
        return np.interp(index, np.linspace(0, 255, len(HEIGHT_TICKS)), HEIGHT_TICKS)

    assert read_height(1.5, -3) == pytest.approx(0, abs=0.1)
    assert read_height(7, -1.5) == pytest.approx(0.35, abs=0.15)  # 2 m up the ramp
    assert get_color(10.5, 6.5) == pytest.approx(COST_COLORS[-1, 0], abs=10)


def test_video_of_camera_without_depth_has_no_elevation_panel(warnav, drive, tmp_path):
    options = ["run", drive, "--masks", "/truth/mask", "--terrain", "--out"]
    assert warnav(*options, tmp_path / "rgb")[0] == 0
    assert read_last_frame(tmp_path / "rgb/preview.mp4").shape[1] == ELEVATION_PANEL_LEFT
    grid_map = read_topic(tmp_path / "rgb/bag", "/navigability/terrain")[0]
    assert [np.isfinite(layer.data).any() for layer in grid_map.data] == [False] * 5 + [True]

    assert warnav(*options, tmp_path / "depth", "--depth-topic", "/camera/depth")[0] == 0
    assert read_last_frame(tmp_path / "depth/preview.mp4")[:, ELEVATION_PANEL_LEFT:].any()


def test_suggested_body_outline_removes_warning_and_lethal_track(run_drive, tmp_path):
    x, y = np.meshgrid(np.arange(MAST_X[0], 4, 0.05), np.arange(*MAST_Y, 0.05))
    track = START[:2] + np.column_stack([x.ravel(), y.ravel()])

    def count_lethal_points():
        costmap = read_topic(tmp_path / "out/bag", "/navigability/costmap")[-1]
        return np.count_nonzero(get_costs(costmap, track) == 100)

    entries = make_entries(11, has_mast=True)
    stderr = run_drive(entries)
    assert stderr.count(BODY_WARNING) == 1
    assert count_lethal_points()
    outline = dict(re.findall(r"(body_\w+)=([\d.]+)", stderr))
    assert outline.keys() == {"body_front", "body_back", "body_width"}
    assert BODY_WARNING not in run_drive(entries, **outline)
    assert not count_lethal_points()


@pytest.mark.parametrize("command", ["run", "eval"])
def test_real_drive_reports_returns_from_body(warnav, data, tmp_path, command):
    options = ["--out", tmp_path] if command == "run" else []
    exit_code, stdout, stderr = warnav(
        command, data / "drives/kitti_08", "--sensor", "lidar", *options
    )
    assert exit_code == 0
    assert (stdout + stderr).count(BODY_WARNING) == 1
