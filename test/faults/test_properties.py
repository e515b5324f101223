"""Deterministic property-based tests of the decoders, the transform buffer and the costmap."""

from contextlib import suppress
from types import SimpleNamespace

import cv2
import messages
import numpy as np
import pytest
from drives import Drive
from hypothesis import given, settings
from hypothesis import strategies as st
from scans import Lidar
from scenes import Cylinder, Lens, Robot
from scipy.spatial.transform import Rotation

from warnav_perception.errors import WarnavError
from warnav_perception.geometry.camera_model import read_camera
from warnav_perception.geometry.sensor_pose import SensorPose
from warnav_perception.geometry.transform_buffer import TransformBuffer
from warnav_perception.geometry.transforms import make_pose
from warnav_perception.labels import l5
from warnav_perception.mapping.mapper import Mapper
from warnav_perception.sensors import depth, images, nir
from warnav_perception.sensors.clouds import Cloud, decode_cloud
from warnav_perception.sensors.ranging.scan import Scan
from warnav_perception.settings import Settings

pytestmark = pytest.mark.slow

VALID_COSTS = {*range(-1, 99), 100}
SMALL_INTEGERS, SEEDS = st.integers(0, 9), st.integers(0, 2**32 - 1)
ENCODINGS = [f"{layout}{bits}" for layout in images.LAYOUTS for bits in ("", 8, 16)]
ENCODINGS += [*images.ALIASES, "32FC1", "16UC1", "", "8"]


def make_hypothesis_settings(example_count):
    return settings(derandomize=True, deadline=None, database=None, max_examples=example_count)


def check_all_decoders(message):
    """Assert that each decoder either returns a valid array or raises WarnavError."""
    for decode, shape in (
        (images.decode_image, (3,)),
        (lambda message: images.validate_mask(images.decode_ids(message)), ()),
        (depth.decode_depth, ()),
        (lambda image: nir.decode_nir(image, is_separate_image=True), ()),
        (lambda image: nir.decode_nir(image, is_separate_image=False), ()),
    ):
        with suppress(WarnavError):
            pixels = decode(message)
            assert pixels.shape[2:] == shape
            assert pixels.size
            assert np.isfinite(pixels).all()
            assert not hasattr(message, "width") or pixels.shape[:2] == (
                message.height,
                message.width,
            )


@make_hypothesis_settings(1500)
@given(
    st.sampled_from(ENCODINGS),
    SMALL_INTEGERS,
    SMALL_INTEGERS,
    st.integers(0, 40),
    st.integers(0, 400),
    st.booleans(),
    SEEDS,
)
def test_arbitrary_raw_image_is_decoded_or_rejected(
    encoding, width, height, step, length, is_bigendian, seed
):
    data = np.random.default_rng(seed).bytes(length)
    size = {"width": width, "height": height, "step": step}
    check_all_decoders(
        SimpleNamespace(encoding=encoding, data=data, is_bigendian=is_bigendian, **size)
    )


@make_hypothesis_settings(400)
@given(
    st.sampled_from([".png", ".jpg", ".tif", ".bmp"]),
    st.sampled_from(["", "bayer_rggb8; png", "16UC1; png", "32FC1; compressedDepth"]),
    st.sampled_from([(6, 8), (6, 8, 3), (6, 8, 4), (1, 1)]),
    st.lists(st.tuples(st.integers(0, 200), st.integers(0, 255)), max_size=3),
)
def test_corrupt_compressed_image_is_decoded_or_rejected(suffix, image_format, shape, corruptions):
    data = cv2.imencode(suffix, np.ones(shape, np.uint8))[1].ravel()
    for index, value in corruptions:
        data[index % len(data)] = value
    check_all_decoders(SimpleNamespace(format=image_format, data=data.tobytes()))


@make_hypothesis_settings(150)
@given(
    st.lists(st.tuples(st.integers(0, 20), st.integers(0, 11)), min_size=4, max_size=4),
    SMALL_INTEGERS,
    SMALL_INTEGERS,
    st.integers(0, 32),
    st.integers(0, 2000),
    SEEDS,
)
def test_arbitrary_cloud_is_mapped_or_rejected(layout, width, height, point_step, length, seed):
    names = ("x", "y", "z", "intensity")
    fields = [
        SimpleNamespace(name=name, offset=offset, datatype=datatype)
        for name, (offset, datatype) in zip(names, layout, strict=True)
    ]
    rng, size = np.random.default_rng(seed), {"width": width, "height": height, "row_step": 0}
    message = SimpleNamespace(
        fields=fields, point_step=point_step, data=rng.bytes(length), is_bigendian=False, **size
    )
    with suppress(WarnavError):
        scan = Scan(decode_cloud(message), Settings(), None if seed % 2 else np.eye(4))
        labels = scan.apply_geometric_limits(rng.integers(0, 5, len(scan.cloud_indices), np.uint8))
        assert len(scan.expand_labels_to_cloud(labels)) == width * height
        assert (
            set(np.unique(build_scan_costmap(scan, labels, np.eye(4), np.eye(4)).cells))
            <= VALID_COSTS
        )


def build_scan_costmap(scan, labels, extrinsics, ground_pose):
    mapper = Mapper(Settings(max_range=10).map_config)
    mapper.add_scan(
        Settings().get_lidar().stream, scan, labels, SensorPose(extrinsics, ground_pose), 1
    )
    return mapper.build_costmap(ground_pose)


@make_hypothesis_settings(60)
@given(
    st.lists(st.floats() | st.floats(-500, 500), min_size=9, max_size=9),
    st.sampled_from(["plumb_bob", "equidistant", "other"]),
)
def test_arbitrary_calibration_gives_valid_costs_or_is_rejected(numbers, model):
    drive = Drive(Robot(lens=Lens((64, 40), 46.0)), max_range=6)
    fx, fy, cx, cy, *distortion = numbers
    matrix = np.array([abs(fx), 0, cx, 0, abs(fy), cy, 0, 0, 1])
    fields = {"k": matrix, "d": np.array(distortion), "distortion_model": model}
    drive.rig.camera_infos["camera"] = info = messages.build_message(
        messages.make_camera_info(drive.robot.lens, **fields)
    )
    with suppress(WarnavError), np.errstate(all="ignore"):
        read_camera(info, (64, 40), rectified=False)
        assert set(np.unique(drive.observe_scene([]).cells)) <= VALID_COSTS


@make_hypothesis_settings(60)
@given(SEEDS)
def test_lookups_in_random_transform_tree_are_rigid_and_compose(seed):
    rng, buffer, transforms = np.random.default_rng(seed), TransformBuffer(), []
    for child in range(1, 6):
        parent, static = f"f{rng.integers(child)}", rng.random() < 0.4
        for seconds in (0,) if static else (0, 0.3, 0.9):
            rotation, translation = Rotation.random(None, rng), rng.normal(0, 5, 3)
            transforms.append(
                (
                    messages.make_transform(parent, f"f{child}", translation, rotation, seconds),
                    static,
                )
            )
    for index in rng.permutation(len(transforms)):
        buffer.add_message(messages.build_message(transforms[index][0]), transforms[index][1], 0)
    (a, b, c), stamp = (
        (f"f{n}" for n in rng.integers(6, size=3)),
        messages.make_stamp(rng.uniform(0, 0.9)),
    )
    ab, bc, ac = (buffer.lookup_transform(*pair, stamp) for pair in ((a, b), (b, c), (a, c)))
    assert np.allclose(ab @ bc, ac)
    assert np.allclose(ab[:3, :3] @ ab[:3, :3].T, np.eye(3))


def make_random_robot(rng):
    return Robot(
        rng.uniform(0.4, 2.5),
        rng.uniform(0, 40),
        *rng.uniform(-8, 8, 2),
        lens=Lens((160, 100), 115.0),
    )


def make_random_mask(rng, classes):
    """Return a mask of rectangular blocks, each with a random one of `classes`."""
    coarse = rng.choice(classes, rng.integers(2, 12, 2)).astype(np.uint8)
    return cv2.resize(coarse, (160, 100), interpolation=cv2.INTER_NEAREST)


@make_hypothesis_settings(30)
@given(SEEDS)
def test_low_cost_cells_were_observed_as_navigable(seed):
    rng = np.random.default_rng(seed)
    robot = make_random_robot(rng)
    drive, observed_navigable = Drive(robot, max_range=10), False
    for x in np.arange(4) * 0.3:
        mask, drive.time = make_random_mask(rng, [0, 1, 1, 2, 3, 4, 255]), drive.time + 0.2
        drive.add_transform(messages.make_odometry(drive.time, x))
        costmap = drive.process_mask(mask)
        rows, columns = np.indices(costmap.cells.shape)
        centers = (np.dstack([columns, rows]) + 0.5) * 0.1 + costmap.geometry.origin
        rays = np.dstack([centers - (x + robot.forward, 0), -robot.height + 0 * rows])
        u, v, w = np.moveaxis(rays @ robot.rotation.as_matrix() @ robot.lens.k.T, -1, 0)
        with np.errstate(all="ignore"):
            maps = [np.where(w > 0, axis / w + 1, -9).astype(np.float32) for axis in (u, v)]
        ground = np.pad(l5.is_navigable(mask), 1).view(np.uint8)
        ground = cv2.dilate(ground, np.ones((3, 3), np.uint8))  # to within a pixel
        observed_navigable |= cv2.remap(ground, *maps, cv2.INTER_NEAREST) > 0
        assert set(np.unique(costmap.cells)) <= VALID_COSTS
        assert not ((costmap.cells >= 0) & (costmap.cells <= 80) & ~observed_navigable).any()


@make_hypothesis_settings(10)
@given(SEEDS)
def test_costmap_is_equivariant_under_rigid_transform(seed):
    """Only multiples of 90 degrees and of the cell size preserve the grid's discretization."""
    rng = np.random.default_rng(seed)
    robot, mask = make_random_robot(rng), make_random_mask(rng, [0, 1, 1, 2, 3])
    lidar, objects = Lidar(16), [Cylinder(*rng.uniform(2, 6, 2), 0.4, 1)]
    extrinsics = make_pose((0, 0, lidar.height))
    scan = Scan(Cloud(lidar.simulate_scan(objects)[0]), Settings(), extrinsics)
    original_pose = rng.uniform(-1, 1, 3)
    quadrant_count, translation = rng.integers(4), rng.integers(-40_000_000, 40_000_000, 2) * 0.1
    rotation = Rotation.from_euler("z", quadrant_count * np.pi / 2).as_matrix()[:2, :2].round()

    def build_costmaps(x, y, heading):
        drive = Drive(robot, max_range=10)
        drive.add_transform(messages.make_odometry(0, x, y, heading))
        ground_pose = make_pose((x, y, 0), Rotation.from_euler("z", heading).as_quat())
        labels = scan.apply_geometric_limits(np.ones(len(scan.cloud_indices), np.uint8))
        return drive.process_mask(mask), build_scan_costmap(scan, labels, extrinsics, ground_pose)

    cell_centers = np.mgrid[-120:120, -120:120].reshape(2, -1).T * 0.1 + 0.05
    transformed_pose = (
        *(rotation @ original_pose[:2] + translation),
        original_pose[2] + quadrant_count * np.pi / 2,
    )
    for original, transformed in zip(
        build_costmaps(*original_pose), build_costmaps(*transformed_pose), strict=True
    ):
        costs = original.get_costs(cell_centers)
        assert (
            costs != transformed.get_costs(cell_centers @ rotation.T + translation)
        ).sum() <= 0.01 * (costs >= 0).sum()
