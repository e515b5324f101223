from functools import cache

import numpy as np
import pytest
from messages import build_message, get_cells, get_costs, get_pixels, read_topic

from warnav_perception.datasets.registry import open_dataset
from warnav_perception.geometry.transform_buffer import TransformBuffer
from warnav_perception.geometry.transforms import invert_pose, transform_points
from warnav_perception.labels import l5
from warnav_perception.sensors.clouds import read_field, read_points
from warnav_perception.simulation.drive import START_STAMP_NS, DriveSimulator, SimulationConfig
from warnav_perception.simulation.features import FEATURES, select_features
from warnav_perception.simulation.ground import ROUTE_LENGTH, sample_raster
from warnav_perception.simulation.lidar import LidarSimulator
from warnav_perception.simulation.platform import Platform
from warnav_perception.simulation.renderer import Renderer
from warnav_perception.simulation.world import World

pytestmark = pytest.mark.slow

SEED, IMAGE_SIZE, FRAME_PERIOD_NS = 404, (64, 36), 100_000_000
DOWN = np.array([0.0, 0, -1])


@cache
def get_renderer(*features):
    return Renderer(World(SEED, features))


def get_route_pose(world, x, heading=0.0):
    return world.ground.compute_vehicle_pose(world.ground.get_route_points(x), heading)


def render_scan(*features, time_s=0.0):
    """Return the platform with the LiDAR `features`, and its scan of the plain world."""
    platform, renderer = Platform.from_seed(SEED, IMAGE_SIZE, features), get_renderer()
    pose, rng = get_route_pose(renderer.world, 10), np.random.default_rng(0)
    return platform, LidarSimulator(renderer, features).render_scan(platform, pose, rng, time_s)


def measure_surface(renderer, points):
    """Return the surface's height above the elevation map, and its label, at the x, y `points`."""
    origins = np.column_stack([points, renderer.world.ground.interpolate_height(points) + 1.5])
    ranges, _, labels = renderer.cast_beams(origins, np.tile(DOWN, (len(points), 1)), 20)
    return 1.5 - ranges, labels


def test_drive_without_features_matches_reference_statistics(drive):
    """The published metrics depend on the scene that each seed generates."""
    image, nir, grid, cloud = (
        read_topic(drive, topic)[-1]
        for topic in ("/camera/image_raw", "/camera/nir", "/truth/grid", "/lidar/points")
    )
    ranges = np.linalg.norm(read_points(cloud), axis=1)
    statistics = [
        *(get_pixels(image).mean(), get_pixels(nir).mean(), get_cells(grid).mean()),
        *(len(ranges), ranges.mean(), 100 * read_field(cloud, "intensity").mean()),
    ]
    assert statistics == pytest.approx(
        [130.7211, 149.8185, 36.7372, 45873.0, 10.6483, 32.2541], rel=1e-3
    )
    assert [field.name for field in cloud.fields] == ["x", "y", "z", "intensity"]


def test_select_features_expands_all_and_random():
    assert select_features(["all"], 0) == FEATURES
    selections = [select_features(["random", "dust"], seed) for seed in range(40)]
    assert all("dust" in selection for selection in selections)
    assert 10 < sum("mast" in selection for selection in selections) < 30


def test_simulate_rejects_unknown_feature(warnav, tmp_path):
    exit_code, _, stderr = warnav("simulate", "--out", tmp_path / "a", "--features", "dust,snow")
    assert exit_code != 0
    assert "--features has the unknown name 'snow'" in stderr
    assert all(feature in stderr for feature in FEATURES)


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(n, marks=pytest.mark.slow) for n in range(2, 12))]
)
def test_terrain_features_keep_route_and_pedestrian_paths_navigable(seed):
    world = World(seed, FEATURES)
    assert {earthwork.name for earthwork in world.earthworks} == {"platform", "drop", "trench"}
    paths = [np.linspace(*pedestrian.endpoints, 100) for pedestrian in world.pedestrians]
    world.pedestrians.clear()
    route = world.ground.get_route_points(np.linspace(0, ROUTE_LENGTH, 400))
    corridor = route[:, None] + 0.9 * np.array([(0, 0), (0, 1), (0, -1), (1, 0), (-1, 0)])
    points = np.vstack([corridor.reshape(-1, 2), *paths])
    assert l5.is_navigable(sample_raster(world.rasterize_labels(), points)).all()


def test_earthworks_have_vertical_faces_and_are_hazards_in_ground_truth():
    renderer, rng = get_renderer("ledges", "trenches"), np.random.default_rng(0)
    world = renderer.world
    for earthwork in world.earthworks:
        assert earthwork.name != "trench" or 0.5 <= earthwork.size[1] <= 1
        inner, outer = (
            np.linspace(outline, np.roll(outline, 1, 0), 30).reshape(-1, 2)
            for outline in map(earthwork.compute_outline, (-0.002, 0.002))
        )
        interior = rng.dirichlet(np.ones(4), 100) @ earthwork.compute_outline(-0.05)
        heights, labels = measure_surface(renderer, np.vstack([inner, interior]))
        assert heights == pytest.approx(earthwork.height_offset, abs=0.03)
        assert (labels == l5.BACKGROUND).all()
        assert (sample_raster(world.rasterize_labels(), interior) == l5.BACKGROUND).all()
        heights, labels = measure_surface(renderer, outer)
        assert heights == pytest.approx(0, abs=0.03)
        assert l5.is_navigable(labels).all()

        # A horizontal beam from the lower side hits the front of the face.
        lower, upper = (outer, inner) if earthwork.height_offset > 0 else (inner, outer)
        heights = world.ground.interpolate_height(lower) + earthwork.height_offset / 2
        directions = np.column_stack([upper - lower, 0 * heights])
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        is_on_side = np.isclose(np.linalg.norm(upper - lower, axis=1), 0.004, atol=0.0008)
        ranges, intensity, _ = renderer.cast_beams(np.column_stack([lower, heights]), directions, 1)
        assert (ranges[is_on_side] < 0.004).all()
        assert (intensity[is_on_side] > 0).all()


def test_tall_grass_is_drivable_low_and_partly_penetrable_and_may_contain_rock():
    renderer, rng = get_renderer("grass"), np.random.default_rng(0)
    world = renderer.world
    new_solids = world.solids[len(get_renderer().world.solids) :]
    patches = [solid for solid in new_solids if solid.material.startswith("grass")]
    rocks = [solid for solid in new_solids if solid.material.startswith("rubble")]
    blades = np.vstack([patch.vertices for patch in patches])
    heights = blades[2::9, 2] - world.ground.interpolate_height(blades[2::9, :2])  # of the tips
    assert 0.3 < heights.max() < 0.5

    center = patches[0].vertices[:, :2].mean(0)  # this patch is on the route
    starts = center + rng.uniform(-0.3, 0.3, (500, 2))
    assert (sample_raster(world.rasterize_labels(), starts) == l5.DRIVABLE).all()
    origins = np.column_stack([starts, world.ground.interpolate_height(starts) + 0.15])
    ranges, _, labels = renderer.cast_beams(origins, np.tile([1.0, 0, 0], (500, 1)), 0.5)
    assert 0.1 < np.isfinite(ranges).mean() < 0.9
    assert np.mean(labels[np.isfinite(ranges)] == l5.DRIVABLE) > 0.9  # a few start inside a blade

    assert rocks
    for rock in rocks:
        center = rock.vertices[:, :2].mean(0)
        height, label = measure_surface(renderer, center[None])
        assert 0.25 < height[0] < 0.5
        assert label[0] == sample_raster(world.rasterize_labels(), center) == l5.BACKGROUND
        assert np.sum(np.linalg.norm(blades[::9, :2] - center, axis=1) < 1) > 50


@pytest.mark.parametrize("features", [("tilt",), ("non-repeating",), ("tilt", "non-repeating")])
def test_rotated_lidar_returns_are_on_ground_after_extrinsics(features):
    platform, scan = render_scan(*features)
    assert platform.lidar_extrinsics[2, 2] < np.cos(np.radians(5))
    world = get_renderer().world
    points = transform_points(scan.points, get_route_pose(world, 10) @ platform.lidar_extrinsics)
    points = points[l5.is_navigable(scan.labels) & (np.linalg.norm(scan.points, axis=1) < 12)]
    assert len(points) > 500
    assert points[:, 2] == pytest.approx(world.ground.interpolate_height(points[:, :2]), abs=0.06)


def test_non_repeating_pattern_samples_new_directions_in_each_sweep():
    platform = Platform.from_seed(SEED, IMAGE_SIZE, ["non-repeating"])
    beams = np.array([platform.compute_beam_directions(0.1 * index) for index in range(10)])
    assert beams.shape == (10, 20000, 3)
    azimuths, elevations = np.degrees(
        [np.arctan2(beams[..., 1], beams[..., 0]), np.arcsin(beams[..., 2])]
    )
    assert (elevations.min(), elevations.max()) == pytest.approx((-7, 52), abs=0.1)
    bins = np.floor(2 * azimuths) * 1000 + np.floor(2 * elevations)  # of 0.5 degrees
    assert len(np.unique(bins)) > 3 * len(np.unique(bins[0]))


def test_masts_remove_only_beams_in_their_sectors():
    def compute_azimuths(platform, scan):
        x, y = platform.lidar_extrinsics[:2, :3] @ scan.points.T
        return np.arctan2(y, x) % (2 * np.pi)

    platform, scan = render_scan("tilt", "mast")
    azimuths = compute_azimuths(*render_scan("tilt"))
    is_blocked = np.any(
        [np.abs(azimuths - center) < width / 2 for center, width in platform.blocked_sectors], 0
    )
    assert is_blocked.any()
    assert compute_azimuths(platform, scan) == pytest.approx(azimuths[~is_blocked])


def test_dust_returns_are_airborne_ignored_and_sparse_or_in_drifting_puffs():
    world = get_renderer().world
    dust = LidarSimulator(get_renderer(), ["dust"]).dust
    displacements = dust.compute_puff_centers(1) - dust.compute_puff_centers(0)
    assert np.median(displacements[:, 0]) == pytest.approx(dust.wind[0])
    puff_count = sparse_count = 0
    for time_s in (0, 5, 10):
        platform, scan = render_scan("dust", time_s=time_s)
        pose = get_route_pose(world, 10) @ platform.lidar_extrinsics
        points = transform_points(scan.points[scan.labels == l5.IGNORE], pose)
        assert (points[:, 2] > world.ground.interpolate_height(points[:, :2]) - 0.05).all()
        distances = np.linalg.norm(points[:, None] - dust.compute_puff_centers(time_s), axis=2)
        is_in_puff = (distances < dust.puff_radii).any(1)
        puff_count, sparse_count = puff_count + is_in_puff.sum(), sparse_count + (~is_in_puff).sum()
    assert puff_count > 30
    assert (
        0.3 < sparse_count / (3 * dust.sparse_fraction * len(platform.compute_beam_times())) < 1.3
    )


def test_sweep_casts_each_beam_from_interpolated_transform_at_its_time():
    simulator = DriveSimulator(
        SimulationConfig(SEED, image_size=IMAGE_SIZE, features=("sweep", "tilt"))
    )
    transforms = TransformBuffer()
    transforms.add_message(build_message(simulator.build_extrinsics_message()), True, 0)
    for index in range(2):
        pose = get_route_pose(simulator.world, 10 + 0.5 * index, heading=0.1 * index)
        simulator.move_robot(pose, START_STAMP_NS + index * FRAME_PERIOD_NS)
        messages = {topic: build_message(spec) for topic, spec in simulator.generate_messages()}
        transforms.add_message(messages["/tf"], False, 0)
    points, times = (
        read_points(messages["/lidar/points"]),
        read_field(messages["/lidar/points"], "time"),
    )
    assert times.dtype == np.float32
    assert (times.min(), times.max()) == pytest.approx((-0.1, 0), abs=0.01)

    def compute_range_errors(points, times):
        stamps = [simulator.stamp_ns + round(1e9 * time) for time in times.tolist()]
        poses = np.array([transforms.lookup_transform("odom", "lidar", stamp) for stamp in stamps])
        ranges = np.linalg.norm(points, axis=1)
        directions = np.einsum("nij,nj->ni", poses[:, :3, :3], points / ranges[:, None])
        return np.abs(simulator.renderer.cast_beams(poses[:, :3, 3], directions, 80)[0] - ranges)

    assert np.mean(compute_range_errors(points[::37], times[::37]) < 0.04) > 0.99
    assert np.mean(compute_range_errors(points[::37], 0 * times[::37]) < 0.04) < 0.7


def test_truth_grid_stays_aligned_with_sensors_in_drifting_odom_frame():
    simulator = DriveSimulator(SimulationConfig(SEED, image_size=IMAGE_SIZE, features=("drift",)))
    for index, x in enumerate(np.arange(0, 31, 2.0)):
        simulator.move_robot(
            get_route_pose(simulator.world, x), START_STAMP_NS + index * FRAME_PERIOD_NS
        )
    messages = {topic: build_message(spec) for topic, spec in simulator.generate_messages()}
    transforms = TransformBuffer()
    transforms.add_message(messages["/tf"], False, 0)
    pose = transforms.lookup_transform("odom", "base_link", None)
    error = pose @ invert_pose(simulator.pose)
    offset = pose[:3, 3] - simulator.pose[:3, 3]
    assert 0.3 < np.linalg.norm(offset[:2]) < 4
    assert 0.05 < abs(offset[2]) < 1
    assert 0.5 < abs(np.degrees(error[1, 0])) < 12
    assert error[2, 2] == pytest.approx(1)

    points = read_points(messages["/truth/points"])
    labels = read_field(messages["/truth/points"], "label")
    is_low = (np.linalg.norm(points, axis=1) < 10) & (points[:, 2] < -0.3)

    def compute_agreement(pose):
        odom_points = transform_points(points[is_low], pose @ simulator.platform.lidar_extrinsics)
        is_lethal = get_costs(messages["/truth/grid"], odom_points[:, :2]) == 100
        return np.mean(is_lethal != l5.is_navigable(labels[is_low]))

    assert compute_agreement(pose) > 0.93
    assert compute_agreement(pose) > compute_agreement(simulator.pose) + 0.03
    assert set(np.unique(get_cells(messages["/truth/grid"]))) == {-1, 0, 25, 100}


def test_eval_scores_drive_with_all_features(warnav, tmp_path):
    options = ["--seed", SEED, "--seconds", 0.3, "--image-size", "160x90", "--features", "all"]
    assert warnav("simulate", "--out", tmp_path / "drive", *options)[0] == 0
    labels = read_field(read_topic(tmp_path / "drive", "/truth/points")[-1], "label")
    assert l5.IGNORE in labels
    assert warnav("eval", tmp_path / "drive", "--masks", "/truth/mask")[0] == 0


def test_lidar_stills_accept_features(warnav, tmp_path):
    options = ["--stills", 2, "--sensor", "lidar", "--seed", SEED, "--features", "all"]
    assert warnav("simulate", "--out", tmp_path / "set", *options)[0] == 0
    dataset = open_dataset(tmp_path / "set", "train")
    assert len([dataset.label_reader(sample) for sample in dataset.samples]) == 2
    for path in (tmp_path / "set/labels/train").iterdir():
        assert l5.IGNORE in np.fromfile(path, "<u4")
