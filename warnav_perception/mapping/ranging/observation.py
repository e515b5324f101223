"""What one scan measured in each grid cell."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from warnav_perception.arrays import Array, Pixels, Pose
from warnav_perception.kernels import compile_inplace_kernel, compile_kernel
from warnav_perception.labels import l5
from warnav_perception.mapping.grid import GridGeometry
from warnav_perception.mapping.layers.arrays import Float32, Uint8, create_layer
from warnav_perception.mapping.ranging.coverage import Coverage
from warnav_perception.mapping.ranging.profiles import SPAN, trace_spans
from warnav_perception.mapping.ranging.return_kinds import (
    GROUND,
    IGNORED,
    VEGETATION,
    Limits,
    classify_returns,
)
from warnav_perception.sensors.ranging.returns import BEARINGS_PER_RADIAN
from warnav_perception.sensors.ranging.scan import Scan
from warnav_perception.tuning import (
    COHERENCE_TOLERANCE,
    COHERENCE_TOLERANCE_PER_METER,
    MIN_HOLE_DEPTH,
)

MAX_CELL_COUNT = 255
SAMPLE_SPACING = 0.7  # cells; at most 1 / sqrt(2), so that samples miss no cell of a span

# The obstacle returns in one cell. The x and y moments are in cells from its corner.
HIT = np.dtype(
    [
        (name, "i4")
        for name in (
            "cell",
            "count",
            "is_supported",
            "coherent_count",
            "pedestrian_count",
            "vehicle_count",
        )
    ]
    + [("camera_vote", "i4")]  # returns that a camera labels drivable, less those that it does not
    + [(name, "f4") for name in ("bottom", "top", "height", "sum_x", "sum_y", "sum_squares")]
)


@dataclass(frozen=True)
class ScanInput:
    """A scan with everything that the map needs to add it."""

    scan: Scan
    labels: Pixels
    camera_labels: Pixels
    """A camera's L5 label for each return, or IGNORE."""
    absences: Pixels
    """From `BeamHistory`."""
    max_elevation: float
    """The top of the sensor's field of view (rad)."""
    stationary_duration: float
    """For how long the sensor has not moved (s)."""
    coverage: Coverage


class ScanFrame(NamedTuple):
    """The pose of a scan on the grid."""

    rotation: Array
    """3 x 3, from the scan's frame to the fixed frame."""
    origin: Array
    """The sensor's x and y from the grid's corner, and its z in the fixed frame (m)."""
    resolution: float
    grid_size: int

    @classmethod
    def from_pose(cls, pose: Pose, geometry: GridGeometry) -> "ScanFrame":
        rotation, origin = np.ascontiguousarray(pose[:3, :3]), pose[:3, 3] - (*geometry.origin, 0)
        return cls(rotation, origin, float(geometry.resolution), geometry.grid_size)


class GroundObservation(NamedTuple):
    span_kind: Uint8
    span_label: Uint8
    span_z: Float32
    span_length: Float32
    """m"""
    background_count: Uint8
    """This and the next two count the ground returns by their label, up to MAX_CELL_COUNT."""
    road_count: Uint8
    drivable_count: Uint8
    return_count: Uint8
    """Of those that measure the ground's height."""
    sum_z: Float32
    max_height: Float32
    """Of those returns above the scan's smooth surface (m)."""


def observe_scan(
    scan_input: ScanInput, located: Array, heights: Array, frame: ScanFrame, limits: Limits
) -> tuple[Pixels, GroundObservation, Array, Array]:
    """Return the kind of each return, the ground, the hits, and each cell's hit index or -1.

    `located` is from `locate_returns`, and `heights` are the returns' above the ground (m).
    """
    scan, labels, camera_labels = scan_input.scan, scan_input.labels, scan_input.camera_labels
    returns, absences = scan.returns, scan_input.absences
    kinds = classify_returns(returns, heights, scan.is_multipath, labels, camera_labels, limits)
    spans = np.empty(2 * (len(kinds) + len(returns.starts)), SPAN)
    tilt = frame.rotation[2, :2] / frame.rotation[2, 2]
    count = trace_spans(
        returns, heights, kinds, labels, absences, scan.wheel_level, tilt, limits, spans
    )
    ground = create_layer(GroundObservation, frame.grid_size)
    _rasterize_spans(spans[:count], frame, limits.max_range, ground)
    _count_ground_returns(located, heights, kinds, labels, ground)
    hits = np.zeros(np.count_nonzero(kinds >= VEGETATION), HIT)
    hit_indices = np.full((frame.grid_size,) * 2, -1, np.int32)
    count = _collect_hits(
        located, returns.ranges, heights, kinds, labels, camera_labels, hits, hit_indices
    )
    return kinds, ground, hits[:count], hit_indices


@compile_inplace_kernel
def transform_point(frame: ScanFrame, x: float, y: float, z: float) -> tuple[float, float, float]:
    """Return the fractional column and row, and the z (m), of a point in the scan's frame."""
    r, origin = frame.rotation, frame.origin
    return (
        (r[0, 0] * x + r[0, 1] * y + r[0, 2] * z + origin[0]) / frame.resolution,
        (r[1, 0] * x + r[1, 1] * y + r[1, 2] * z + origin[1]) / frame.resolution,
        r[2, 0] * x + r[2, 1] * y + r[2, 2] * z + origin[2],
    )


@compile_kernel
def locate_returns(frame: ScanFrame, points: Array, ranges: Array, max_range: float) -> Array:
    """Return each point's column, row and z (3 x N). The column is -1 beyond `max_range` (m)."""
    located = np.empty_like(points)
    x, y, z, limit = points[0], points[1], points[2], frame.grid_size - 0.001
    for index in range(len(ranges)):
        column, row, located[2, index] = transform_point(frame, x[index], y[index], z[index])
        is_inside = (
            (ranges[index] < max_range) & (min(column, row) >= 0) & (max(column, row) < limit)
        )
        located[0, index], located[1, index] = column if is_inside else -1, row
    return located


@compile_inplace_kernel
def _rasterize_spans(
    spans: Array, frame: ScanFrame, max_range: float, ground: GroundObservation
) -> None:
    """Write to each cell the span of the highest kind that crosses it."""
    spacing, size = SAMPLE_SPACING * frame.resolution, frame.grid_size
    kinds, labels, heights, lengths = ground[:4]
    # A point is the sensor's position, plus multiples of these three vectors.
    x0, y0, z0 = transform_point(frame, 0.0, 0.0, 0.0)
    x_up, y_up, z_up = transform_point(frame, 0.0, 0.0, 1.0)
    x_up, y_up, z_up = x_up - x0, y_up - y0, z_up - z0
    bearing, x_out, y_out, z_out, x_left, y_left = -1, 0.0, 0.0, 0.0, 0.0, 0.0
    for span in spans:
        if span["bearing"] != bearing:
            bearing = span["bearing"]
            azimuth = (bearing + 0.5) / BEARINGS_PER_RADIAN - math.pi
            x_out, y_out, z_out = transform_point(frame, math.cos(azimuth), math.sin(azimuth), 0.0)
            x_left, y_left, _ = transform_point(frame, -math.sin(azimuth), math.cos(azimuth), 0.0)
            x_out, y_out, z_out, x_left, y_left = (
                x_out - x0,
                y_out - y0,
                z_out - z0,
                x_left - x0,
                y_left - y0,
            )
        kind, label, start = span["kind"], span["label"], span["start"]
        length, end = span["end"] - start, min(span["end"], max_range)
        if end <= start:
            continue
        step_count, lane_count = (
            int((end - start) / spacing + 1),
            int(end / BEARINGS_PER_RADIAN / spacing + 1),
        )
        run, gradient = (end - start) / step_count, (span["end_z"] - span["start_z"]) / length
        lane_angle = 1 / (BEARINGS_PER_RADIAN * lane_count)
        for step in range(step_count):
            distance = start + (step + 0.5) * run
            level = span["start_z"] + gradient * (distance - start)
            dx, dy = x_left * distance * lane_angle, y_left * distance * lane_angle
            x = x0 + x_out * distance + x_up * level - dx * (lane_count - 1) / 2
            y = y0 + y_out * distance + y_up * level - dy * (lane_count - 1) / 2
            for _ in range(lane_count):
                column, row = np.uint32(int(x)), np.uint32(int(y))  # a negative one becomes large
                if column < size and row < size and kinds[row, column] < kind:
                    kinds[row, column], labels[row, column], lengths[row, column] = (
                        kind,
                        label,
                        length,
                    )
                    heights[row, column] = z0 + z_out * distance + z_up * level
                x, y = x + dx, y + dy


@compile_inplace_kernel
def _count_ground_returns(
    located: Array, heights: Array, kinds: Pixels, labels: Pixels, ground: GroundObservation
) -> None:
    background_counts, road_counts, drivable_counts, return_counts, sum_z, max_heights = ground[4:]
    for index in range(len(kinds)):
        if kinds[index] != GROUND or located[0, index] < 0:
            continue
        at, label = (np.uint32(located[1, index]), np.uint32(located[0, index])), labels[index]
        counts = (
            road_counts
            if label == l5.ROAD
            else drivable_counts
            if label == l5.DRIVABLE
            else background_counts
        )
        counts[at] += counts[at] < MAX_CELL_COUNT
        is_raised = label == l5.BACKGROUND and heights[index] > MIN_HOLE_DEPTH
        if not is_raised and label < l5.PEDESTRIAN and return_counts[at] < MAX_CELL_COUNT:
            return_counts[at] += 1
            max_heights[at] = max(max_heights[at], heights[index])
            sum_z[at] += located[2, index]


@compile_inplace_kernel
def _collect_hits(
    located: Array,
    ranges: Array,
    heights: Array,
    kinds: Pixels,
    labels: Pixels,
    camera_labels: Pixels,
    hits: Array,
    hit_indices: Array,
) -> int:
    """Fill `hits`, of dtype HIT, with the obstacle returns of each cell. Return their count.

    `hit_indices` is a grid of -1, which receives each cell's index in `hits`.
    """
    count = 0
    for index in range(len(kinds)):
        if kinds[index] < VEGETATION or located[0, index] < 0:
            continue
        x, y, z = located[0, index], located[1, index], located[2, index]
        column, row = int(x), int(y)
        if hit_indices[row, column] < 0:
            hit_indices[row, column] = count
            hit = hits[count]
            hit["cell"], hit["bottom"], hit["top"] = row * len(hit_indices) + column, z, z
            count += 1
        hit, x, y = hits[hit_indices[row, column]], x - column, y - row
        hit["count"] += 1
        tolerance = COHERENCE_TOLERANCE + COHERENCE_TOLERANCE_PER_METER * ranges[index]
        is_coherent = index > 0 and abs(ranges[index - 1] - ranges[index]) < tolerance
        is_coherent |= index + 1 < len(kinds) and abs(ranges[index + 1] - ranges[index]) < tolerance
        hit["coherent_count"] += is_coherent
        hit["pedestrian_count"] += labels[index] == l5.PEDESTRIAN
        hit["vehicle_count"] += labels[index] == l5.VEHICLE
        if camera_labels[index] != l5.IGNORE:
            hit["camera_vote"] += 1 if camera_labels[index] == l5.DRIVABLE else -1
        hit["bottom"], hit["top"] = min(hit["bottom"], z), max(hit["top"], z)
        hit["height"] = max(hit["height"], heights[index])
        hit["sum_x"] += x
        hit["sum_y"] += y
        hit["sum_squares"] += x * x + y * y
    # The returns from an obstacle's base, below `max_step`, show that it reaches the ground.
    for index in range(len(kinds)):
        is_base = IGNORED < kinds[index] < VEGETATION and heights[index] > MIN_HOLE_DEPTH
        if is_base and located[0, index] >= 0:
            hit_index = hit_indices[int(located[1, index]), int(located[0, index])]
            if hit_index >= 0:
                hits[hit_index]["bottom"] = min(hits[hit_index]["bottom"], located[2, index])
    return count
