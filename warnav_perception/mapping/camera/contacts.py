"""Finds contacts, where obstacles touch the ground, in a polar view of the labels.

Every `labels` array here is indexed [bearing, range] and holds L5 class ids.
"""

from dataclasses import dataclass, replace
from typing import TypeAlias

import cv2
import numpy as np

from warnav_perception.arrays import Array, Pixels, expand_runs
from warnav_perception.labels import l5
from warnav_perception.mapping.camera.polar import PolarView
from warnav_perception.tuning import (
    MAX_CAR_WHEELBASE,
    MAX_PEDESTRIAN_OVERHANG,
    MAX_RIM_DEPTH,
    MAX_TRUCK_CLEARANCE,
    MAX_TRUCK_WHEELBASE,
    MIN_DYNAMIC_OBSTACLE_DEPTH,
    OUTLINE_GAP_METERS,
    OUTLINE_GAP_PIXELS,
    OVERHANG_RANGE_RATIO,
)


@dataclass(frozen=True)
class PolarSamples:
    """N samples of a polar view: their bearing indices, range indices and L5 class ids."""

    bearing: Array
    range: Array
    label: Array

    def __getitem__(self, selection: Array) -> "PolarSamples":
        return PolarSamples(self.bearing[selection], self.range[selection], self.label[selection])

    def extend_outward(self, lengths: Array) -> "PolarSamples":
        """Replace sample i with a run of `lengths[i]` samples, outward along its bearing."""
        source, offset = expand_runs(lengths)
        return PolarSamples(self.bearing[source], self.range[source] + offset, self.label[source])


LabelTransitions: TypeAlias = tuple[PolarSamples, Array]
"""The first sample of each run of one label, going outward, and the label that precedes it."""


def find_label_transitions(labels: Pixels) -> LabelTransitions:
    flat, range_count = labels.ravel(), labels.shape[1]
    indices = np.flatnonzero(flat[1:] != flat[:-1]) + 1
    indices = indices[indices % range_count > 0]
    starts = PolarSamples(indices // range_count, indices % range_count, flat[indices])
    return starts, flat[indices - 1]


def group_by_component(contacts: PolarSamples, labels: Pixels) -> list[Array]:
    """Group the indices of `contacts`, all of one class, by connected component of `labels`."""
    if not len(contacts.label):
        return []
    first, last = contacts.bearing.min(), contacts.bearing.max()
    class_mask = (labels[first : last + 1] == contacts.label[0]).view(np.uint8)
    components = cv2.connectedComponents(class_mask)[1][contacts.bearing - first, contacts.range]
    return [np.flatnonzero(components == component) for component in set(components.tolist())]


def find_contacts(
    labels: Pixels, transitions: LabelTransitions, polar: PolarView
) -> tuple[PolarSamples, PolarSamples]:
    """Return the ground contacts, and the first samples of obstacles whose base is out of view."""
    starts, previous_labels = transitions
    is_dynamic, is_static = l5.is_moving(starts.label), starts.label == l5.BACKGROUND
    is_contact = (is_dynamic | is_static) & l5.is_navigable(previous_labels)
    # A mask often has a rim of background under a car, or a pedestrian stands just past a crater.
    follows_rim = np.diff(starts.range, prepend=0) * polar.range_step < MAX_RIM_DEPTH
    follows_rim &= (previous_labels == l5.BACKGROUND) & np.roll(is_contact, 1)
    is_contact |= is_dynamic & follows_rim
    is_truncated = (is_dynamic | is_static) & (previous_labels == l5.IGNORE)

    keep = is_truncated.copy()
    keep[is_contact] = ~_detect_edge_artifacts(starts[is_contact], labels, polar)
    pedestrians = np.flatnonzero(keep & (starts.label == l5.PEDESTRIAN))
    keep[pedestrians] = ~_detect_overhangs(starts[pedestrians], labels, polar)
    return _connect_outlines(starts[is_contact & keep], polar), starts[is_truncated & keep]


def find_occupied_occlusions(transitions: LabelTransitions) -> PolarSamples:
    """Return all samples of each background run that a pedestrian or vehicle directly follows."""
    starts, previous_labels = transitions
    indices = np.flatnonzero(l5.is_moving(starts.label) & (previous_labels == l5.BACKGROUND))
    indices = indices[(indices > 0) & (starts.bearing[indices - 1] == starts.bearing[indices])]
    return starts[indices - 1].extend_outward(starts.range[indices] - starts.range[indices - 1])


def fill_under_vehicles(labels: Pixels, polar: PolarView) -> None:
    """Relabel the ground between a vehicle's wheels as vehicle, in place, since it is not free."""
    starts, previous_labels = find_label_transitions(labels)
    contacts = starts[(starts.label == l5.VEHICLE) & l5.is_navigable(previous_labels)]
    for indices in group_by_component(contacts, labels):
        bearings, ranges = contacts.bearing[indices], contacts.range[indices]
        hull = cv2.convexHull(np.column_stack([bearings, ranges]).astype(np.int32))[:, 0]
        vertices = polar.to_ground(*hull.T)
        edge_lengths = np.linalg.norm(vertices - np.roll(vertices, -1, 0), axis=1)
        for start, end, length in zip(hull, np.roll(hull, -1, 0), edge_lengths, strict=True):
            between = (bearings > start[0]) & (bearings < end[0])  # none on the hull's far side
            if length > MAX_TRUCK_WHEELBASE or not between.any():
                continue
            # The range indices of the straight line on the ground from `start` to `end`.
            start_angle, end_angle = polar.bearings[[start[0], end[0]]]
            angles = polar.bearings[bearings[between]]
            line_ranges = np.sin(end_angle - start_angle) / (
                np.sin(angles - start_angle) / end[1] + np.sin(end_angle - angles) / start[1]
            )
            clearances = polar.camera_height * (1 - line_ranges / ranges[between])
            # A long gap may be a lane between parked cars. A vehicle's underside is low and level.
            median = np.median(clearances)
            is_level = np.mean(np.abs(clearances - median) < 0.2 * median) > 0.7
            if length <= MAX_CAR_WHEELBASE or (is_level and median <= MAX_TRUCK_CLEARANCE):
                front = replace(contacts[indices[between]], range=line_ranges.astype(int))
                underside = front.extend_outward((ranges[between] - front.range).clip(0))
                labels[underside.bearing, underside.range] = l5.VEHICLE


def _compute_outline_gaps(contacts: PolarSamples, polar: PolarView) -> Array:
    """Return the largest gap, in range steps, that an outline may have at each contact."""
    gaps = OUTLINE_GAP_PIXELS * polar.compute_pixel_depth(polar.ranges[contacts.range])
    steps: Array = np.ceil(np.maximum(OUTLINE_GAP_METERS, gaps) / polar.range_step).astype(int)
    return steps


def _detect_edge_artifacts(contacts: PolarSamples, labels: Pixels, polar: PolarView) -> Array:
    """Return which contacts are aliasing on an obstacle that begins nearer on adjacent bearings.

    A bearing along a vertical edge enters and leaves the obstacle's pixels far behind its base.
    """
    offsets = np.arange(-polar.bearings_per_pixel, polar.bearings_per_pixel + 1)
    adjacent_bearings = (contacts.bearing[:, None] + offsets).clip(0, len(labels) - 1)
    gaps = _compute_outline_gaps(contacts, polar)
    begins_nearer = np.ones(len(gaps), bool)
    for range_offset in (gaps + 1, gaps // 2):
        nearer_labels = labels[adjacent_bearings, (contacts.range - range_offset).clip(0)[:, None]]
        begins_nearer &= (nearer_labels == contacts.label[:, None]).any(1)
    return begins_nearer


def _detect_overhangs(pedestrians: PolarSamples, labels: Pixels, polar: PolarView) -> Array:
    """Return which contacts are a body above the ground that shows between legs or under arms.

    They would otherwise be mapped as a second pedestrian, further away.
    """
    is_overhang = np.zeros(len(pedestrians.label), bool)
    for indices in group_by_component(pedestrians, labels):
        angles = polar.bearings[pedestrians.bearing[indices]]
        distances = polar.ranges[pedestrians.range[indices]]
        is_adjacent = np.abs(angles[:, None] - angles) * distances < MAX_PEDESTRIAN_OVERHANG
        is_behind = distances[:, None] > OVERHANG_RANGE_RATIO * distances
        is_overhang[indices] = (is_adjacent & is_behind).any(1)
    return is_overhang


def _connect_outlines(contacts: PolarSamples, polar: PolarView) -> PolarSamples:
    """Extend each contact outward to the range of the contacts on the adjacent bearings.

    At long range one pixel spans several cells, so a wall would otherwise be isolated cells.
    """
    if not len(contacts.label):
        return contacts
    stride = 4 * len(polar.ranges)
    keys = contacts.bearing * stride + contacts.range  # in ascending order
    max_gaps = np.minimum(_compute_outline_gaps(contacts, polar), len(polar.ranges))
    dynamic_length = round(MIN_DYNAMIC_OBSTACLE_DEPTH / polar.range_step)
    lengths = np.where(contacts.label == l5.BACKGROUND, 1, dynamic_length)
    for adjacent_keys in (keys - stride, keys + stride):
        neighbors = np.searchsorted(keys, adjacent_keys).clip(max=len(keys) - 1)
        gaps = keys[neighbors] - adjacent_keys
        is_connected = (gaps <= max_gaps) & (contacts.label[neighbors] == contacts.label)
        lengths = np.maximum(lengths, gaps * is_connected)
    return contacts.extend_outward(lengths)
