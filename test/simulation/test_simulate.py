import json

import cv2
import numpy as np
import pytest
from messages import get_cells, get_costs, get_pixels, read_topic

from warnav_perception.bags.reader import Bag
from warnav_perception.datasets.registry import open_dataset
from warnav_perception.geometry.camera_model import read_camera
from warnav_perception.geometry.transform_buffer import TransformBuffer
from warnav_perception.geometry.transforms import transform_points
from warnav_perception.geometry.visibility import find_visible_pixels
from warnav_perception.labels import l5
from warnav_perception.sensors.clouds import read_field, read_points
from warnav_perception.simulation.ground import ROUTE_LENGTH, sample_raster
from warnav_perception.simulation.world import World

SMALL_IMAGE_OPTIONS = ["--image-size", "320x180"]


def read_last_message(drive, topic):
    return read_topic(drive, topic)[-1]


def test_simulated_bag_contains_all_topics_for_every_frame(drive):
    with Bag(drive) as bag:
        counts = {topic: bag.count_messages(topic) for topic in bag.list_topics()}
    camera_topics = [f"/camera/{name}" for name in ("image_raw", "nir", "depth", "camera_info")]
    truth_topics = [f"/truth/{name}" for name in ("mask", "points", "grid")]
    assert counts == dict.fromkeys([*camera_topics, *truth_topics, "/lidar/points", "/tf"], 6) | {
        "/tf_static": 1
    }
    assert set(np.unique(get_cells(read_last_message(drive, "/truth/grid")))) == {0, 25, 100}


def test_simulated_sensors_match_ground_truth(drive):
    transforms = TransformBuffer()
    for topic in ("/tf_static", "/tf"):
        transforms.add_message(read_last_message(drive, topic), topic == "/tf_static", 0)
    points = read_points(read_last_message(drive, "/lidar/points"))
    labels = read_field(read_last_message(drive, "/truth/points"), "label")

    camera_points = transform_points(
        points, transforms.lookup_transform("camera_optical", "lidar", None)
    )
    camera = read_camera(
        read_last_message(drive, "/camera/camera_info"), (320, 180), rectified=False
    )
    visible_indices, rows, columns = find_visible_pixels(camera_points, camera)
    assert len(visible_indices) > 2000
    assert (
        np.mean(
            get_pixels(read_last_message(drive, "/truth/mask"))[rows, columns]
            == labels[visible_indices]
        )
        > 0.95
    )
    depth = read_last_message(drive, "/camera/depth").data.view("<u2").reshape(180, 320) / 1000
    assert np.median(np.abs(depth[rows, columns] / camera_points[visible_indices, 2] - 1)) < 0.01

    is_near_ground = np.isin(labels, l5.NAVIGABLE) & (np.linalg.norm(points, axis=1) < 8)
    odom_points = transform_points(
        points[is_near_ground], transforms.lookup_transform("odom", "lidar", None)
    )
    costs = get_costs(read_last_message(drive, "/truth/grid"), odom_points[:, :2])
    assert np.mean(costs == np.where(labels[is_near_ground] == l5.ROAD, 0, 25)) > 0.95


@pytest.mark.slow
def test_seed_determines_scene_and_weather_changes_only_images(warnav, drive, tmp_path):
    def simulate_first_frame(name, *options):
        warnav(
            "simulate",
            "--out",
            tmp_path / name,
            "--seconds",
            0.1,
            "--camera-only",
            *SMALL_IMAGE_OPTIONS,
            *options,
        )
        return [
            get_pixels(read_last_message(tmp_path / name, topic))
            for topic in ("/camera/image_raw", "/truth/mask")
        ]

    image, mask = simulate_first_frame("repeated", "--seed", 2)
    assert np.array_equal(image, get_pixels(read_topic(drive, "/camera/image_raw")[0]))
    fog, dusk = (
        simulate_first_frame(condition, "--seed", 2, "--weather", condition)
        for condition in ("fog", "dusk")
    )
    assert np.array_equal(fog[1], mask)
    assert fog[0][:90].std() < 0.7 * image[:90].std()
    assert dusk[0].mean() < 0.7 * image.mean()
    assert np.mean(simulate_first_frame("other", "--seed", 3)[1] == mask) < 0.9
    assert "--force" in warnav("simulate", "--out", tmp_path / "repeated")[2]
    assert "other files" in warnav("simulate", "--out", tmp_path, "--force")[2]


@pytest.mark.parametrize("seed", range(4))
def test_world_keeps_route_navigable(seed):
    world = World(seed)
    world.pedestrians.clear()
    route = world.ground.get_route_points(np.linspace(0, ROUTE_LENGTH, 400))
    corridor = route[:, None] + 0.9 * np.array([(0, 0), (0, 1), (0, -1), (1, 0), (-1, 0)]) / 2**0.5
    assert np.isin(sample_raster(world.rasterize_labels(), corridor), l5.NAVIGABLE).all()
    assert world.ground.craters


def test_simulate_stills_exports_readable_train_split(warnav, tmp_path):
    assert (
        warnav("simulate", "--stills", 5, "--out", tmp_path / "set", *SMALL_IMAGE_OPTIONS)[0] == 0
    )
    dataset = open_dataset(tmp_path / "set", "train")
    assert [dataset.label_reader(sample).shape for sample in dataset.samples] == [(180, 320)] * 5


def test_eval_scores_computed_and_recorded_costmaps_by_range(warnav, drive, tmp_path):
    def evaluate_costmap(name, *arguments):
        assert warnav("eval", *arguments, "--json", tmp_path / name)[0] == 0
        return json.loads((tmp_path / name).read_text())["costmap"]

    reference_metrics = evaluate_costmap("a.json", drive, "--masks", "/truth/mask")
    assert reference_metrics["frames"] == 6
    assert reference_metrics["by_range"]["5-10 m"]["hazard"] > 500
    assert reference_metrics["hazard_cheap_rate"] < 0.15
    assert reference_metrics["clear_lethal_rate"] < 0.05
    warnav("run", drive, "--masks", "/truth/mask", "--out", tmp_path / "run")
    assert evaluate_costmap("b.json", tmp_path / "run/bag") == reference_metrics
    # Doubling the assumed camera height projects hazards too far away, and frees their true cells.
    wrong_extrinsics = ["--set", "camera_height=3", "--set", "camera_pitch=10"]
    miscalibrated_metrics = evaluate_costmap(
        "c.json", drive, "--masks", "/truth/mask", *wrong_extrinsics
    )
    assert miscalibrated_metrics["hazard_cheap_rate"] > 2 * reference_metrics["hazard_cheap_rate"]


@pytest.mark.slow
def test_demo_writes_report_scores_video_and_bag(warnav, tmp_path):
    exit_code, stdout, _ = warnav("demo", "--out", tmp_path)
    assert exit_code == 0
    assert "The scene is simulated" in stdout
    assert "The scene is simulated" in (tmp_path / "report.html").read_text()
    assert json.loads((tmp_path / "scores.json").read_text())["wmiou"] > 0.6
    assert cv2.VideoCapture(str(tmp_path / "preview.mp4")).get(cv2.CAP_PROP_FRAME_COUNT) == 60
    assert len(read_topic(tmp_path / "bag", "/navigability/costmap")) == 60
