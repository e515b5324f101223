from dataclasses import replace

import cv2
import numpy as np
import pytest
import reference
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from messages import get_pixels, read_topic

from warnav_perception.errors import WarnavError
from warnav_perception.evaluation import (
    L5_TREE,
    LabelTree,
    Scorer,
    compute_pixel_weights,
    compute_scores,
    score_masks,
)
from warnav_perception.labels.label_set import find_label_set

TRUTH = np.array(
    [[0, 0, 0, 0, 0, 255], [0] * 6, [0, 0, 3, 0, 4, 4], [2, 1, 1, 1, 4, 4], [2, 2, 1, 1, 1, 1]]
)
PREDICTION = np.array(
    [[0, 0, 0, 0, 0, 1], [0] * 6, [0, 1, 3, 3, 0, 4], [1, 1, 1, 1, 1, 4], [2, 2, 1, 1, 1, 2]]
)
DETERMINISTIC = settings(derandomize=True, database=None, deadline=None, max_examples=200)


@st.composite
def generate_mask_pair(draw, values=(0, 1, 2, 3, 4, 255)):
    """Draw two small masks, often degenerate: one row, one value, no foreground or no labels."""
    shape = (draw(st.integers(1, 7)), draw(st.integers(1, 7)))
    block = np.ones((draw(st.integers(1, 3)), draw(st.sampled_from([1, 2, 20]))), np.uint8)
    masks = (draw(arrays(np.uint8, shape, elements=st.sampled_from(values))) for _ in range(2))
    return tuple(np.kron(mask, block) for mask in masks)


def test_metrics_match_worked_example():
    expected = [
        [1.0305, 1.0240, 1.0214, 1.0214, 1.0107, 1.0],
        [1.0323, 1.0228, 1.0160, 1.0228, 1.0160, 1.0160],
        [1.0886, 1.0886, 1.2712, 1.0886, 1.2712, 1.2712],
        [1.2104, 1.2104, 1.2104, 1.2104, 1.3100, 1.3100],
        [1.3499, 1.2363, 1.2363, 1.3499, 1.2363, 1.2363],
    ]  # the ignored pixel is never counted, and has the weight 1
    np.testing.assert_allclose(compute_pixel_weights(TRUTH.astype(np.uint8)), expected, atol=5e-5)
    overall = score_masks([(TRUTH, PREDICTION)]).get_overall_metrics()
    assert list(overall.values()) == pytest.approx(
        [0.580000, 0.587991, 0.451111, 0.487778, 0.105263], abs=1e-6
    )


@DETERMINISTIC
@given(st.lists(generate_mask_pair(), min_size=1, max_size=3))
@pytest.mark.slow
def test_metrics_match_reference_on_edge_cases(pairs):
    assert score_masks(pairs).get_overall_metrics() == pytest.approx(
        reference.compute_scores(pairs), abs=1e-5
    )
    for truth, _ in pairs:
        is_labelled = truth != 255
        actual = compute_pixel_weights(truth)[is_labelled]
        expected = reference.compute_pixel_weights(truth)[is_labelled]
        np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.fixture(scope="module")
def real_pairs(data):
    masks = [
        get_pixels(message) for message in read_topic(data / "drives/camvid_clip", "/truth/mask")
    ]
    return [(masks[index], masks[index + 5]) for index in range(0, 50, 10)]


@pytest.mark.slow
def test_metrics_match_reference_on_real_masks(real_pairs):
    large_pair = tuple(
        cv2.resize(mask, (2048, 1024), interpolation=cv2.INTER_NEAREST) for mask in real_pairs[0]
    )
    for pairs in (real_pairs, [large_pair]):
        assert score_masks(pairs).get_overall_metrics() == pytest.approx(
            reference.compute_scores(pairs), abs=1e-5
        )


@pytest.mark.slow
def test_unweighted_metrics_match_torchmetrics(real_pairs):
    torch, functional = pytest.importorskip("torch"), pytest.importorskip("torchmetrics.functional")
    truth, prediction = (
        torch.tensor(np.array(masks)).long() for masks in zip(*real_pairs, strict=True)
    )
    prediction[prediction == 255] = 0
    scores = score_masks(real_pairs)
    for name, reference_metric in {
        "iou": functional.jaccard_index,
        "dice": functional.f1_score,
        "precision": functional.precision,
        "recall": functional.recall,
    }.items():
        expected = reference_metric(
            prediction, truth, "multiclass", num_classes=5, average=None, ignore_index=255
        )
        np.testing.assert_allclose(getattr(scores, name), expected, atol=1e-6)


@DETERMINISTIC
@given(generate_mask_pair(values=range(5)), st.sets(st.integers(0, 4)))
def test_smiou_is_bounded_by_miou_and_is_one_only_without_errors(pair, important):
    scores = score_masks([pair], replace(L5_TREE, important=tuple(important)))
    assert -1 <= scores.smiou <= scores.miou <= 1
    assert (scores.smiou == 1) == np.array_equal(*pair)
    assert important or scores.smiou == scores.miou


def test_safe_iou_penalty_grows_with_tree_distance():
    tree = find_label_set("idd").tree
    truck = tree.names.index("truck")
    truth, safe_ious = np.full((1, 4), truck), []
    for predicted_name in ("bus", "motorcycle", "sky"):
        prediction = np.array([[truck] * 3 + [tree.names.index(predicted_name)]])
        safe_ious.append(score_masks([(truth, prediction)], tree).safe_iou[truck])
    assert safe_ious == pytest.approx([(3 - distance / 3) / 4 for distance in (1, 2, 3)])


def test_missing_prediction_has_maximum_distance_outside_l5():
    tree = LabelTree.from_groups({"a": "x", "b": "x", "c": "y"}, important=["a"])
    scores = score_masks([(np.array([0, 0, 0, 1, 1]), np.array([0, 0, 255, 1, 255]))], tree)
    assert scores.as_dict()["classes"]["a"]["safe_iou"] == pytest.approx((2 - 1) / 3)
    assert scores.iou[1] == scores.safe_iou[1] == 0.5
    overall = scores.get_overall_metrics()
    assert [overall[name] for name in ("wmiou", "smiou_tp", "false_free")] == [None] * 3


def test_compute_scores_excludes_or_zeroes_absent_classes():
    confusion = Scorer(L5_TREE)(np.array([[0, 1]]), np.array([[0, 1]]))
    assert compute_scores(confusion, L5_TREE).miou == 1
    assert compute_scores(confusion, L5_TREE, absent_as_zero=True).miou == 0.4


def test_partial_label_accepts_candidates_and_uses_weight_of_first():
    truth = np.array([[0, 0, 1, 1, 1, 2]], np.uint8)
    confusion = Scorer(L5_TREE, [(0,), (2, 1), (2,)])(truth, np.array([[0, 0, 1, 2, 4, 2]]))
    assert (confusion.counts[1, 1], confusion.counts[2, 2], confusion.counts[2, 4]) == (1, 2, 1)
    assert confusion.partial_label_count == 3
    expected_weights = reference.compute_pixel_weights(np.array([[0, 0, 2, 2, 2, 2]]))
    assert confusion.weighted[1, 1] == pytest.approx(expected_weights[0, 2])


def test_score_masks_resizes_only_same_aspect_ratio():
    assert score_masks([(np.kron(PREDICTION, np.ones((3, 3), int)), PREDICTION)]).miou == 1
    with pytest.raises(WarnavError, match="incompatible shapes"):
        score_masks([(TRUTH, PREDICTION[:3])])


@pytest.mark.parametrize(
    "pair", [([[7]], [[0]]), ([[0]], [[7]]), ([[256]], [[0]]), ([[0.5]], [[0]])]
)
def test_score_masks_rejects_invalid_class_values(pair):
    with pytest.raises(WarnavError):
        score_masks([pair])


def test_scorer_counts_tall_pedestrians_and_false_positive_frames():
    scorer = Scorer(L5_TREE, [(0,), (1,), (2,), (3,), (4,), (0, 3)])
    truth, prediction = np.zeros((2, 100, 50), np.uint8)
    # The first pedestrian is just over a tenth of the image height; the second is exactly a tenth.
    truth[10:21, :4], truth[50:60, 10:14] = 3, 3
    prediction[10:21, :3], prediction[50:60, 10:14] = 3, 3
    assert scorer(truth, prediction).pedestrian_counts.tolist() == [44, 33, 0, 0]
    assert scorer(0 * truth, prediction).pedestrian_counts.tolist() == [0, 0, 1, 1]
    assert scorer(0 * truth + 5, prediction).pedestrian_counts.tolist() == [0, 0, 1, 0]
