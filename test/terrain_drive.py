"""A short LiDAR drive up to a ramp, and an independent reader of grid_map messages."""

import messages
import numpy as np
from scans import Lidar, make_ramp_terrain
from scenes import Box

from warnav_perception.messages import Header
from warnav_perception.sensors.message_builders import build_cloud_message

LIDAR = Lidar()
POINTS_TOPIC = "/lidar/points"
SCAN_PERIOD, SPEED = 0.1, 5.0  # s, m/s
# The drive's offset in odom (m). It differs by axis, so that a transposed map is detected.
START = np.array([30.0, -12.0, 2.0])
RAMP_START, RAMP_DEGREES = 8.0, 10.0  # m from START
ROCK = Box((6.0, 6.6), (3.0, 3.6), 0.8)  # relative to START
MAST_X, MAST_Y = (-1.2, -1.0), (0.5, 0.7)  # m from base_link
SETTINGS = {"sensor": "lidar", "max_range": 10, "threads": 1}


def make_entries(scan_count, has_mast=False):
    """Return entries for `write_bag`. The mast is on the vehicle, outside its outline."""
    entries = [
        ("/tf_static", 0, messages.make_transform("base_link", "lidar", (0, 0, LIDAR.height)))
    ]
    terrain = make_ramp_terrain(RAMP_START, RAMP_DEGREES)
    for index in range(scan_count):
        seconds = index * SCAN_PERIOD
        x = SPEED * seconds
        mast = Box(tuple(np.add(MAST_X, x)), MAST_Y, 1.5)
        points, _ = LIDAR.simulate_scan([ROCK] + [mast] * has_mast, terrain, x, seed=index)
        position = np.add(START, (x, 0, 0))
        cloud = build_cloud_message(Header(messages.make_stamp(seconds), "lidar"), points)
        entries += [
            ("/tf", seconds, messages.make_transform("odom", "base_link", position, None, seconds)),
            (POINTS_TOPIC, seconds, cloud),
        ]
    return entries


def get_layer_values(grid_map, layer, points):
    """Return `layer` at the x, y `points` (N x 2), indexed as grid_map_core does."""
    info, array = grid_map.info, grid_map.data[grid_map.layers.index(layer)]
    columns, rows = array.layout.dim
    assert (columns.label, rows.label) == ("column_index", "row_index")
    assert (grid_map.outer_start_index, grid_map.inner_start_index) == (0, 0)
    matrix = np.asarray(array.data).reshape((rows.size, columns.size), order="F")
    center = np.array([info.pose.position.x, info.pose.position.y])
    maximum = center + np.array([info.length_x, info.length_y]) / 2
    return matrix[tuple(((maximum - points) // info.resolution).astype(int).T)]


def check_terrain(grid_map):
    """Assert that the flat ground, the ramp and the rock are at their true positions."""
    points = START[:2] + np.array([(4.55, -3.05), (9.55, -1.05)])
    ramp_height = (9.55 - RAMP_START) * np.tan(np.radians(RAMP_DEGREES))
    heights = get_layer_values(grid_map, "elevation", points) - START[2]
    np.testing.assert_allclose(heights, [0, ramp_height], atol=0.05)
    np.testing.assert_allclose(
        get_layer_values(grid_map, "slope", points), [0, RAMP_DEGREES], atol=3
    )
    # The ground behind the rock is occluded, unlike its mirror image across the path.
    points = START[:2] + np.array([(6.95, 3.75), (6.95, -3.75)])
    assert np.isnan(get_layer_values(grid_map, "elevation", points)).tolist() == [True, False]
