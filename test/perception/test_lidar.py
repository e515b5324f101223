"""The bundled LiDAR model, on clouds in the layouts of real drivers and file formats."""

import json
from dataclasses import replace

import messages
import numpy as np
import pytest
from drives import MessagePipeline
from messages import read_topic
from pypcd4 import Encoding, PointCloud
from scans import Lidar
from scenes import Box, make_person
from scipy.spatial.transform import Rotation

from warnav_perception.bags.serialization import POINT_CLOUD_TYPE, load_typestore
from warnav_perception.errors import WarnavError
from warnav_perception.geometry.transform_buffer import TransformBuffer
from warnav_perception.labels import l5
from warnav_perception.messages import Header, MessageSpec
from warnav_perception.pipeline import Pipeline
from warnav_perception.sensors.clouds import decode_cloud, read_field
from warnav_perception.sensors.message_builders import DATATYPES, build_header_message
from warnav_perception.settings import LIDAR, Settings


def make_cloud_message(columns, padding=0, row_count=1, row_padding=0, byte_order="<"):
    """Return a PointCloud2 with the fields in `columns`. Both paddings are in bytes."""
    layout = [(name, byte_order + values.dtype.str[1:]) for name, values in columns.items()]
    packed = np.zeros(len(next(iter(columns.values()))), [("padding", f"V{padding}"), *layout])
    fields = []
    for name, values in columns.items():
        packed[name], offset = values, packed.dtype.fields[name][1]
        field_options = {"offset": offset, "datatype": DATATYPES[values.dtype.str[1:]], "count": 1}
        fields.append(MessageSpec("sensor_msgs/PointField", name=name, **field_options))
    data = np.frombuffer(packed.tobytes(), np.uint8).reshape(row_count, packed.nbytes // row_count)
    data = np.pad(data, ((0, 0), (0, row_padding)))
    shape = {"height": row_count, "width": len(packed) // row_count, "point_step": packed.itemsize}
    return messages.build_message(
        MessageSpec(
            "sensor_msgs/PointCloud2",
            header=build_header_message(Header(messages.make_stamp(0), "lidar")),
            fields=fields,
            is_bigendian=byte_order == ">",
            row_step=data.shape[1],
            data=data.ravel(),
            is_dense=False,
            **shape,
        )
    )


@pytest.fixture(scope="module")
def kitti_fields(data):
    """The x, y, z and intensity arrays of a KITTI scan."""
    scan = decode_cloud(read_topic(data / "drives/kitti_08", "/velodyne_points")[0])
    columns = dict(zip("xyz", scan.points.T, strict=True)) | {"intensity": scan.intensity}
    return {name: values[:123_000] for name, values in columns.items()}


@pytest.fixture(scope="module")
def label_cloud():
    """A function that labels a cloud message. A `rotation` of None means no extrinsics."""
    pipeline = MessagePipeline(sensor="lidar")

    def label_message(message, rotation=Rotation.identity()):  # noqa: B008
        pipeline.rig.transforms = TransformBuffer()
        if rotation is not None:
            extrinsics = messages.make_transform("base_link", "lidar", (0, 0, 1.73), rotation)
            pipeline.add_transform(extrinsics, static=True)
        return pipeline.label_message(LIDAR, message).labeled_frame.point_labels

    return label_message


def make_layout_variants(kitti_fields):
    float64_fields = {
        name: kitti_fields[name].astype(float) for name in ("intensity", "z", "x", "y")
    }
    return (
        make_cloud_message(float64_fields, padding=3),
        make_cloud_message(kitti_fields, row_count=60, row_padding=7),
        make_cloud_message(kitti_fields, byte_order=">"),
    )


def test_labels_are_independent_of_cloud_layout(kitti_fields, label_cloud):
    expected = label_cloud(make_cloud_message(kitti_fields))
    for message in make_layout_variants(kitti_fields):
        assert np.array_equal(label_cloud(message), expected)
    for scale, dtype in ((255, np.uint8), (60000, np.uint16)):
        counts = (kitti_fields["intensity"] * scale).round().astype(dtype)
        labels = label_cloud(make_cloud_message(kitti_fields | {"intensity": counts}))
        assert np.mean(labels == expected) > 0.995


def test_labels_follow_point_order_and_ignore_invalid_points(kitti_fields, label_cloud):
    expected = label_cloud(make_cloud_message(kitti_fields))
    order = np.random.default_rng(0).permutation(125_000)
    invalid_values = np.tile(np.float32([np.nan, 0, np.inf, 3e38]), 500)
    shuffled_fields = {
        name: np.r_[values, invalid_values][order] for name, values in kitti_fields.items()
    }
    labels = label_cloud(make_cloud_message(shuffled_fields))
    assert np.mean(labels == np.r_[expected, [255] * 2000][order]) > 0.995
    assert (labels[order >= 123_000] == 255).all()


@pytest.mark.parametrize("angles", [(0, 30), (180, 0), (90, 10)])
def test_labels_are_stable_under_tilted_or_inverted_extrinsics(kitti_fields, label_cloud, angles):
    rotation = Rotation.from_euler("xy", angles, degrees=True)
    points = rotation.inv().apply(np.column_stack([kitti_fields[axis] for axis in "xyz"]))
    rotated_cloud = make_cloud_message(kitti_fields | dict(zip("xyz", points.T, strict=True)))
    expected = label_cloud(make_cloud_message(kitti_fields))
    assert np.mean(label_cloud(rotated_cloud, rotation) == expected) > 0.99
    labels_without_extrinsics = label_cloud(rotated_cloud, rotation=None)
    assert np.mean(l5.is_navigable(labels_without_extrinsics) == l5.is_navigable(expected)) > 0.975


@pytest.mark.parametrize(
    "lidar", [Lidar(16), Lidar(128), Lidar(48, scattered=True)], ids=["16", "128", "non-repeating"]
)
def test_model_supports_any_beam_pattern_and_point_order(label_cloud, lidar):
    points, true_labels = replace(lidar, height=1.73).simulate_scan(
        [Box((8, 9), (-6, 6), 3), make_person(4, 3)]
    )
    labels = label_cloud(make_cloud_message(dict(zip("xyz", points.T, strict=True))))
    has_return = np.isfinite(points[:, 0])
    assert (labels[~has_return] == 255).all()
    assert np.mean(l5.is_navigable(labels[has_return & (true_labels == l5.ROAD)])) > 0.95
    assert np.mean(l5.is_navigable(labels[true_labels != l5.ROAD])) < 0.1
    reversed_labels = label_cloud(make_cloud_message(dict(zip("xyz", points[::-1].T, strict=True))))
    assert np.mean(reversed_labels[::-1] == labels) > 0.995


def test_empty_covered_or_incomplete_cloud_is_rejected(kitti_fields, label_cloud):
    for columns in (
        {name: values[:0] for name, values in kitti_fields.items()},
        {name: values / 400 for name, values in kitti_fields.items()},
    ):
        with pytest.raises(WarnavError, match="LiDAR is blind"):
            label_cloud(make_cloud_message(columns))
    with pytest.raises(WarnavError, match="lacks x, y or z"):
        label_cloud(make_cloud_message({"x": kitti_fields["x"]}))


@pytest.mark.slow
def test_bundled_model_scores_match_between_direct_and_recorded_runs(warnav, data, tmp_path):
    drive = data / "drives/kitti_08"
    exit_code, stdout, _ = warnav("run", drive, "--sensor", "lidar", "--out", tmp_path)
    assert (exit_code, stdout.split("\n")[0]) == (
        0,
        "10 scans gave 10 labelled clouds and 10 costmaps.",
    )
    output_cloud, input_cloud = (
        read_topic(bag, topic)[0]
        for bag, topic in ((tmp_path / "bag", "/navigability/points"), (drive, "/velodyne_points"))
    )
    assert output_cloud.header == input_cloud.header
    assert np.array_equal(decode_cloud(output_cloud).points, decode_cloud(input_cloud).points)
    assert read_field(output_cloud, "label").dtype == np.uint8

    warnav("eval", drive, "--sensor", "lidar", "--json", tmp_path / "direct.json")
    warnav("eval", tmp_path / "bag", "--truth", drive, "--json", tmp_path / "recorded.json")
    direct, recorded = (json.loads(path.read_text()) for path in sorted(tmp_path.glob("*.json")))
    assert direct["confusion"] == recorded["confusion"]
    assert direct["costmap"] == recorded["costmap"]
    counts = np.array(direct["confusion"])
    assert 2 * counts[1:3, 1:3].sum() / (counts[1:3].sum() + counts[:, 1:3].sum()) > 0.96


def test_run_selects_lidar_for_bag_without_camera(warnav, data, tmp_path):
    exit_code, stdout, stderr = warnav(
        "run", data / "bags/ouster_ros1_profile.mcap", "--out", tmp_path
    )
    assert exit_code == 0
    assert "Using LiDAR /os1_cloud_node/points" in stderr
    assert "2 labelled clouds and 0 costmaps" in stdout
    output_cloud = read_topic(tmp_path / "bag", "/navigability/points")[0]
    assert (output_cloud.height, output_cloud.width, output_cloud.is_dense) == (64, 2048, True)


def test_segment_labels_every_point_of_real_lidar_files(warnav, data, label_cloud, tmp_path):
    assert warnav("segment", data / "lidar", "--out", tmp_path)[0] == 0
    sizes = {path.stem: path.stat().st_size // 4 for path in tmp_path.iterdir()}
    assert sizes == {"hesai_at128": 10198, "hesai_xt32": 63021, "velodyne_vlp16": 14831}
    unaligned_cloud = load_typestore().deserialize_cdr(
        (data / "lidar/step26_pointcloud2.cdr").read_bytes(), POINT_CLOUD_TYPE
    )
    assert l5.is_navigable(label_cloud(unaligned_cloud, rotation=None)).sum() > 2000


def test_segment_gives_same_labels_for_each_cloud_format(warnav, kitti_fields, tmp_path):
    rows = np.column_stack(list(kitti_fields.values()))[::4]
    (input_directory := tmp_path / "in").mkdir()
    rows.tofile(input_directory / "four.bin")
    np.column_stack([rows, 0 * rows[:, 0]]).tofile(input_directory / "five.bin")
    rows[:, :3].tofile(input_directory / "three.bin")
    PointCloud.from_xyz_points(rows[:, :3]).save(input_directory / "xyz_only.pcd")
    for encoding in (Encoding.ASCII, Encoding.BINARY_COMPRESSED):
        PointCloud.from_xyzi_points(rows).save(input_directory / f"{encoding.value}.pcd", encoding)
    (input_directory / "empty.bin").touch()
    (input_directory / "truncated.bin").write_bytes(rows.tobytes()[:-3])
    (input_directory / "short.pcd").write_bytes(
        (input_directory / "xyz_only.pcd").read_bytes()[:-1200]
    )
    huge = (
        (input_directory / "xyz_only.pcd")
        .read_bytes()
        .replace(b"POINTS 30750", b"POINTS 9000000000")
    )
    (input_directory / "huge.pcd").write_bytes(huge)

    exit_code, _, stderr = warnav("segment", input_directory, "--out", tmp_path / "out")
    assert exit_code == 1
    for text in (
        "truncated.bin: Its",
        "short.pcd: It is truncated",
        "the maximum is",
        "3 of 10 files",
    ):
        assert text in stderr
    labels = {path.stem: np.fromfile(path, "<u4") for path in (tmp_path / "out").iterdir()}
    assert not len(labels["empty"])
    assert np.array_equal(labels["three"], labels["xyz_only"])
    for name in ("five", "ascii", "binary_compressed"):
        assert np.mean(labels[name] == labels["four"]) > 0.999


def test_pipeline_rejects_model_for_different_sensor():
    with pytest.raises(WarnavError, match="model for lidar"):
        Pipeline(Settings(model="warnav-lidar"))
    with pytest.raises(WarnavError, match="model for rgb"):
        Pipeline(Settings(sensor="lidar", lidar_model="warnav-b0"))
