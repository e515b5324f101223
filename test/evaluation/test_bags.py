import json
import re
import shutil

import cv2
import messages
import numpy as np
import pytest
import reference
from messages import read_topic

from warnav_perception.evaluation.ground_truth import format_stamp, parse_stamp
from warnav_perception.messages import Header, read_header
from warnav_perception.sensors.message_builders import build_cloud_message, build_grid_message
from warnav_perception.sensors.synchronization import pair_by_stamp

CAMERA_TOPIC, MASK_TOPIC = "/camera/image_raw/compressed", "/navigability/mask"


def make_mask(seed):
    blocks = np.random.default_rng(seed).integers(0, 5, (4, 6), np.uint8)
    return np.kron(blocks, np.ones((8, 8), np.uint8))


def make_recording(frame_indices=range(10)):
    """Return bag entries: 10 images at 10 Hz, and masks for `frame_indices` with 40 ms latency."""
    camera = [
        ("/camera/image_raw", index / 10, messages.make_image(make_mask(index), index / 10))
        for index in range(10)
    ]
    return camera + [
        (MASK_TOPIC, index / 10 + 0.04, messages.make_image(make_mask(index), index / 10))
        for index in frame_indices
    ]


def extract_metrics(result):
    return {name: result[name] for name in ("frames", "classes", "confusion", "wmiou", "smiou")}


@pytest.fixture
def clip(data):
    return data / "drives/camvid_clip"


@pytest.mark.slow
def test_eval_of_bag_matches_eval_of_run_output(warnav, run_eval, clip, tmp_path):
    direct = run_eval(clip)
    assert direct["frames"] == 60
    assert direct["wmiou"] > 0.6
    warnav("run", clip, "--out", tmp_path / "run")
    for truth in ([], ["--truth", clip]):
        replayed = run_eval(tmp_path / "run/bag", *truth)
        assert extract_metrics(replayed) == extract_metrics(direct)
    (summary,) = replayed["inputs"]
    assert summary["model"] == direct["inputs"][0]["model"]
    assert summary["recording"]["rate_hz"] == pytest.approx(15, abs=0.1)
    assert summary["recording"]["latency_ms"] is None, "an offline run has no latency"


@pytest.mark.slow
def test_eval_of_bag_matches_eval_of_live_recording(run_eval, clip, tmp_path):
    pytest.importorskip("rclpy", reason="needs ROS 2: .ci/install-ros")
    from rclpy.serialization import serialize_message
    from ros.harness import NodeHarness

    from warnav_perception.bags.serialization import IMAGE_TYPE
    from warnav_perception.bags.storage import Record, Topic
    from warnav_perception.bags.writer import open_bag_writer

    harness = NodeHarness(tmp_path / "node.log", image_topic=CAMERA_TOPIC)
    try:
        harness.subscribe_outputs("mask")
        for count, image in enumerate(read_topic(clip, CAMERA_TOPIC), 1):
            harness.publish_message(CAMERA_TOPIC, image)
            harness.wait_until(lambda count=count: len(harness.received["mask"]) == count)
    finally:
        harness.close()
    topic = Topic(f"{harness.name}/mask", IMAGE_TYPE, is_ros1=False)
    with open_bag_writer(tmp_path / "live") as writer:
        for receive_time, message in zip(
            harness.receive_times["mask"], harness.received["mask"], strict=True
        ):
            writer.copy_record(Record(topic, int(receive_time * 1e9), serialize_message(message)))
    recorded = run_eval(tmp_path / "live", "--truth", clip)
    assert extract_metrics(recorded) == extract_metrics(run_eval(clip))


def test_eval_gives_same_metrics_for_all_truth_sources(run_eval, tmp_path):
    truth_masks = {7: make_mask(70), 2: make_mask(20), 4: make_mask(4)}
    # The ground truth is appended after the frames, out of order, with stamps offset by 2 ms.
    truth = [
        ("/truth/mask", 5 + order, messages.make_image(pixels, index / 10 + 0.002))
        for order, (index, pixels) in enumerate(truth_masks.items())
    ]
    (tmp_path / "masks").mkdir()
    for index, pixels in truth_masks.items():
        cv2.imwrite(
            str(tmp_path / f"masks/{format_stamp(messages.make_stamp(index / 10))}.png"), pixels
        )
    bag = messages.write_bag(tmp_path / "run", make_recording())
    results = [
        run_eval(messages.write_bag(tmp_path / "both", make_recording() + truth)),
        run_eval(bag, "--truth", messages.write_bag(tmp_path / "truth", truth)),
        run_eval(bag, "--truth", tmp_path / "masks"),
    ]
    expected = reference.compute_scores(
        [(pixels, make_mask(index)) for index, pixels in truth_masks.items()]
    )
    for result in results:
        assert {name: result[name] for name in expected} == pytest.approx(expected, abs=1e-5)
        assert (result["frames"], result["coverage"], result["warnings"]) == (3, 1, [])


def test_eval_counts_unscored_truth_and_fails_coverage_threshold(warnav, run_eval, tmp_path):
    truth = [
        ("/truth/mask", t, messages.make_image(make_mask(round(10 * t)), t))
        for t in (0.1, 0.5, 0.55, 3)
    ]
    bag = messages.write_bag(tmp_path / "bag", make_recording([0, 1, 2, 3, 8, 9]) + truth)
    result = run_eval(bag)
    keys = ("frames", "frames_without_prediction", "unmatched_truth")
    assert [result[key] for key in keys] == [1, 1, 2]
    assert "no prediction, not scored: 1 (1700000000_500000000)" in result["stderr"]
    assert "coverage is 0.2500" in warnav("eval", bag, "--fail-under", "wmiou=0.9")[2]
    assert warnav("eval", bag, "--fail-under", "wmiou=0.9,coverage=0.2")[0] == 0

    recording = result["inputs"][0]["recording"]
    assert (recording["outputs"], recording["gaps"]) == (6, 1)
    assert recording["longest_interval_s"] == pytest.approx(0.5)
    assert recording["latency_ms"]["median"] == pytest.approx(40)


def test_flicker_counts_only_reverted_label_changes(run_eval, tmp_path):
    def measure_flicker(name, values):
        frames = [
            messages.make_image(np.full((8, 8), value, np.uint8), t)
            for t, value in enumerate(values)
        ]
        entries = [(MASK_TOPIC, t, frame) for t, frame in enumerate(frames)]
        entries.append(("/truth/mask", 0, frames[0]))
        result = run_eval(messages.write_bag(tmp_path / name, entries))
        return result["inputs"][0]["recording"]["flicker"]

    assert measure_flicker("steady", [1, 1, 2, 2]) == 0
    assert measure_flicker("flickering", [1, 2, 1, 1]) == 0.5


def test_eval_matches_shared_truth_directory_across_bags(run_eval, tmp_path):
    (tmp_path / "masks").mkdir()
    for t in (1, 2, 3):
        cv2.imwrite(str(tmp_path / f"masks/{messages.START_SECONDS + t}.0.png"), make_mask(t))
    bags = [
        messages.write_bag(
            tmp_path / f"day{t}", [(MASK_TOPIC, t, messages.make_image(make_mask(t), t))]
        )
        for t in (1, 2)
    ]
    result = run_eval(*bags, "--truth", tmp_path / "masks")
    assert (result["miou"], result["unmatched_truth"]) == (1, 1)
    assert list(result["groups"]) == ["day1", "day2"]


def make_labelled_cloud(labels):
    cloud = build_cloud_message(Header(messages.make_stamp(0), "lidar"), np.zeros((len(labels), 3)))
    cloud.fields["data"].view("<u4")[2::3] = labels
    cloud.fields["fields"][2].fields.update(name="label", datatype=6)
    return cloud


def test_eval_scores_recorded_points_without_wmiou(run_eval, tmp_path):
    entries = [
        ("/navigability/points", 0, make_labelled_cloud([1, 1, 255, 4, 1])),
        ("/truth/points", 0, make_labelled_cloud([40, 40, 50, 10 | 7 << 16, 10])),
    ]
    result = run_eval(messages.write_bag(tmp_path / "bag", entries), "--labels", "semantickitti")
    assert (result["wmiou"], result["invalid_predictions"]) == (None, 1)
    assert result["false_free"] == pytest.approx(1 / 3)
    assert result["classes"]["vehicle"]["recall"] == 0.5


def test_eval_counts_blank_frame_as_missing_prediction(run_eval, real_images, tmp_path):
    images = [real_images[0], real_images[0] * 0]
    truth = np.zeros(images[0].shape[:2], np.uint8)
    entries = [
        ("/camera/image_raw", t, messages.make_image(image, t)) for t, image in enumerate(images)
    ]
    entries += [("/truth/mask", t, messages.make_image(truth, t)) for t in (0, 1)]
    result = run_eval(messages.write_bag(tmp_path / "bag", entries))
    assert (result["frames"], result["frames_without_prediction"]) == (1, 1)
    assert "blind" in result["stderr"]


@pytest.mark.parametrize(
    ("truth", "expected_error"),
    [
        ([], "--truth"),
        ([("/truth/mask", 0, messages.make_image(make_mask(0) + 5))], "not in the label set"),
        ([("/truth/mask", 0, messages.make_image(make_mask(0), 99))], "Nothing could be scored"),
    ],
)
def test_eval_rejects_unusable_truth(warnav, tmp_path, truth, expected_error):
    exit_code, _, stderr = warnav(
        "eval", messages.write_bag(tmp_path / "bag", make_recording() + truth)
    )
    assert exit_code == 1
    assert expected_error in stderr


@pytest.mark.slow
def test_frames_round_trip_through_cvat_export(warnav, run_eval, clip, tmp_path):
    from layouts import write_with_datumaro

    assert warnav("frames", clip, "--out", tmp_path / "label", "--count", 4)[0] == 0
    truth = {
        format_stamp(read_header(message).stamp): messages.get_pixels(message)
        for message in read_topic(clip, "/truth/mask")
    }
    names = sorted(path.stem for path in (tmp_path / "label/images").iterdir())
    assert len(names) == 4
    assert np.diff([list(truth).index(name) for name in names]).min() > 3, (
        "near-duplicate frames were selected"
    )

    selected = {name: truth[name] for name in names}
    classes = ["background", "Vehicle", "overlay", "drivable", "pedestrian", "road"]
    write_with_datumaro(tmp_path / "export", selected, classes=classes)
    (tmp_path / "generic").mkdir()
    for name, pixels in selected.items():
        cv2.imwrite(str(tmp_path / f"generic/{name}.png"), pixels)
    cvat_result, generic_result = (
        run_eval(clip, "--truth", tmp_path / name) for name in ("export", "generic")
    )
    assert cvat_result["frames"] == 4
    assert extract_metrics(cvat_result) == extract_metrics(generic_result)


@pytest.mark.parametrize(
    "name",
    ["1700000000_020000000", "1700000000-20000000", "cam2_1700000000.02", "1700000000020000000"],
)
def test_parse_stamp_accepts_all_name_formats(name):
    assert parse_stamp(name) == 1_700_000_000_020_000_000


def test_pair_by_stamp_matches_nearest_stamps_one_to_one():
    assert pair_by_stamp([9, 11, 30, 99], [31, 12, 50], tolerance_ns=5) == {1: 1, 2: 0}
    assert pair_by_stamp([7] * 6, [7] * 6, tolerance_ns=0) == {index: index for index in range(6)}


@pytest.mark.slow
def test_eval_scores_camera_and_costmap_against_lidar_truth(warnav, run_eval, data, kitti_run):
    drive = data / "drives/kitti_08"
    direct = run_eval(drive)
    assert (direct["frames"], direct["costmap"]["frames"], direct["wmiou"]) == (10, 10, None)
    assert 100_000 < np.sum(direct["confusion"]) < 300_000, "only visible points are scored"
    assert direct["classes"]["road"]["recall"] > 0.85
    assert direct["costmap"]["by_range"]["5-10 m"]["clear"] > 10_000
    replayed = run_eval(kitti_run / "bag", "--truth", drive)
    assert extract_metrics(replayed) == extract_metrics(direct)
    assert replayed["costmap"] == direct["costmap"]

    degraded = json.loads(direct["path"].read_text())
    degraded["costmap"]["hazard_cheap_rate"] += 0.25
    replayed["path"].write_text(json.dumps(degraded))
    table = warnav("compare", direct["path"], replayed["path"])[1]
    assert re.search(r"Hazard cells called cheap .* \+0\.250", table)


@pytest.mark.parametrize("zipped", [False, True])
def test_eval_of_bag_uses_truth_of_every_split_once(run_eval, tmp_path, zipped):
    from layouts import write_generic_dataset

    for split, frame_indices in (("train", [1, 2, 3]), ("val", [4])):
        masks = {
            format_stamp(messages.make_stamp(index / 10)): make_mask(index)
            for index in frame_indices
        }
        write_generic_dataset(tmp_path / "truth", masks, split)
    truth = tmp_path / "truth"
    truth = shutil.make_archive(truth, "zip", truth) if zipped else truth
    result = run_eval(messages.write_bag(tmp_path / "bag", make_recording()), "--truth", truth)
    assert (result["frames"], result["coverage"]) == (4, 1)


def test_eval_of_bag_skips_unlabelled_split(run_eval, tmp_path):
    from layouts import write_cvat, write_file, write_generic_dataset

    def make_named_masks(*frame_indices):
        return {
            format_stamp(messages.make_stamp(index / 10)): make_mask(index)
            for index in frame_indices
        }

    write_cvat(tmp_path / "WarNav/test_annotation", make_named_masks(1, 2))
    write_cvat(tmp_path / "WarNav/val_annotation", make_named_masks(3))
    write_file(tmp_path / "WarNav/train_dataset_selection.txt", "unlabelled.jpg\n")
    dataset = write_generic_dataset(tmp_path / "generic", make_named_masks(1, 2, 3), "val")
    (dataset / "labels/test").mkdir()
    bag = messages.write_bag(tmp_path / "bag", make_recording())
    for name in ("WarNav", "generic"):
        assert run_eval(bag, "--truth", tmp_path / name)["frames"] == 3


def test_eval_groups_run_outputs_by_parent_directory(run_eval, tmp_path):
    truth = [
        ("/truth/mask", index / 10, messages.make_image(make_mask(index), index / 10))
        for index in range(10)
    ]
    for name in "ab":
        (tmp_path / name).mkdir()
    bags = [messages.write_bag(tmp_path / name / "bag", make_recording() + truth) for name in "ab"]
    assert list(run_eval(*bags)["groups"]) == ["a", "b"]


def test_eval_runs_model_if_bag_records_only_costmaps(run_eval, drive, tmp_path):
    grid = build_grid_message(Header(0, "odom"), np.zeros((2, 2), np.int8), (0.0, 0.0), 0.1)
    image = read_topic(drive, "/camera/image_raw")[0].data.reshape(180, 320, 3)
    entries = [
        ("/camera/image_raw", 0, messages.make_image(image, 0)),
        ("/truth/mask", 0, messages.make_image(0 * image[..., 0], 0)),
        ("/navigability/costmap", 0, grid),
    ]
    result = run_eval(messages.write_bag(tmp_path / "bag", entries))
    assert result["inputs"][0]["kind"] == "the pipeline"


def test_parse_stamp_reads_rellis_milliseconds():
    assert parse_stamp("frame000000-1581624652_750") == 1_581_624_652_750_000_000


def test_compare_does_not_pair_equal_stamps_with_different_truth(warnav, run_eval, tmp_path):
    def write_result(seed):
        truth = [
            ("/truth/mask", index / 10, messages.make_image(make_mask(seed + index), index / 10))
            for index in range(10)
        ]
        bag = messages.write_bag(tmp_path / f"bag{seed}", make_recording() + truth)
        return run_eval(bag)["path"]

    assert "unpaired" in warnav("compare", write_result(0), write_result(50))[1]
