"""The entry point for LiDAR inference: a scan in, an L5 label for each of its returns out."""

import cv2
import numpy as np

from warnav_perception.arrays import Array, Pixels
from warnav_perception.inference.graph import LABELS
from warnav_perception.inference.session import Network
from warnav_perception.kernels import compile_kernel
from warnav_perception.labels import l5
from warnav_perception.sensors.nir import MISSING_NIR_VALUE
from warnav_perception.sensors.ranging.range_image import COLUMNS, RANGE_IMAGE_SIZE, ROWS
from warnav_perception.sensors.ranging.scan import Scan
from warnav_perception.settings import ModelConfig

# Two returns lie on the same surface if their ranges differ by less than the sum of these.
RANGE_TOLERANCE = 0.3  # m
RELATIVE_RANGE_TOLERANCE = 0.04  # fraction of the range
# A window of 5 rows by 3 columns, as offsets in the flattened range image.
NEIGHBOR_OFFSETS = (np.arange(-2, 3)[:, None] * COLUMNS + np.arange(-1, 2)).ravel()


class LidarSegmenter(Network):
    """Semantic segmentation of LiDAR scans through their range images."""

    def __init__(self, config: ModelConfig, worker_count: int = 1) -> None:
        super().__init__(config, worker_count)
        self.prepare_backend(RANGE_IMAGE_SIZE)

    def __call__(self, scan: Scan) -> Pixels:
        """Return the uint8 L5 label of each return in `scan`."""
        if not len(scan.cloud_indices):
            return np.empty(0, np.uint8)
        return label_points(scan, self.run_inference(compute_range_features(scan))[LABELS])


def compute_range_features(scan: Scan) -> Pixels:
    """Return the network's input: a uint8 range image, rows x columns x 4.

    A pixel without a return is 0 in every channel. The channels are the height above the local
    ground, the height above the vehicle's wheels, the range and the intensity. Each is encoded
    logarithmically, so that its resolution is finest where small differences matter.
    """
    point_indices = scan.range_image.point_indices.astype(np.intp)
    has_return = point_indices >= 0
    height_above_wheels = scan.points[2].take(point_indices) - np.float32(scan.wheel_level)
    channels = np.empty((4, *point_indices.shape), np.float32)
    channels[0] = 90 + 28 * _compute_symmetric_log(scan.heights.take(point_indices) / 0.05)
    channels[1] = 110 + 36 * _compute_symmetric_log(height_above_wheels / 0.25)
    channels[2] = 20 + 54 * np.log(scan.range_image.ranges.take(point_indices))
    channels[3] = MISSING_NIR_VALUE
    if scan.intensity is not None:  # the scale varies by sensor, so normalize by the median
        intensity = np.fmin(np.fmax(scan.intensity.take(point_indices), 0), 1e30)
        if (median_intensity := np.median(intensity[has_return][::7])) > 0:
            channels[3] += 70 * np.log(intensity / median_intensity * 0.8 + 0.2)
    pixels: Pixels = cv2.merge(
        list(channels.clip(1, 255, out=channels).astype(np.uint8) * has_return)
    )
    return pixels


def label_points(scan: Scan, pixel_labels: Pixels) -> Pixels:
    """Back-project `pixel_labels` (rows x columns) to one L5 label for each return in `scan`."""
    image = scan.range_image
    return _select_labels(
        image.ranges,
        image.pixel_indices,
        image.point_indices.ravel(),
        scan.blocked,
        np.array(pixel_labels, np.uint8).ravel(),
    )


@compile_kernel
def _select_labels(
    ranges: Array, pixel_indices: Array, point_indices: Array, blocked: Array, pixel_labels: Pixels
) -> Pixels:
    """Return the label of each return's pixel, with no navigable label on a `blocked` return.

    A return that its pixel's point occludes, or whose label its geometry contradicts, takes the
    label of the neighboring pixel that is closest in range, if that lies on the same surface.
    """
    pixel_ranges = np.empty(len(point_indices), np.float32)
    for pixel, index in enumerate(point_indices):
        pixel_ranges[pixel] = ranges[index] if index >= 0 else np.inf
    labels = np.empty(len(ranges), np.uint8)
    for index, pixel in enumerate(pixel_indices):
        label, distance = pixel_labels[pixel], ranges[index]
        is_navigable = l5.ROAD <= label <= l5.DRIVABLE
        tolerance = RANGE_TOLERANCE + RELATIVE_RANGE_TOLERANCE * distance
        if distance - pixel_ranges[pixel] > tolerance or (blocked[index] and is_navigable):
            # Without such a neighbor, level ground keeps the label of the ground that occludes it.
            label = label if is_navigable and not blocked[index] else l5.BACKGROUND
            min_gap = 2 * tolerance
            for offset in NEIGHBOR_OFFSETS:
                neighbor = min(max(np.int64(pixel) + offset, 0), ROWS * COLUMNS - 1)
                gap = abs(pixel_ranges[neighbor] - distance)
                is_excluded = blocked[index] and l5.ROAD <= pixel_labels[neighbor] <= l5.DRIVABLE
                if gap < min_gap and not is_excluded:
                    label, min_gap = pixel_labels[neighbor], gap
        labels[index] = label
    return labels


def _compute_symmetric_log(values: Array) -> Array:
    """Return sign(x) * log(1 + |x|), which is linear near zero and logarithmic far from it."""
    result: Array = np.copysign(np.log(1 + np.abs(values)), values)
    return result
