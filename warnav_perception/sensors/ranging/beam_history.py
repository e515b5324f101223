"""Which directions of a LiDAR normally give a return, so that a missing one is evidence."""

import math

import cv2
import numpy as np

from warnav_perception.arrays import Array, Pixels
from warnav_perception.kernels import compile_kernel
from warnav_perception.sensors.ranging.returns import (
    BEARING_COUNT,
    BEARINGS_PER_RADIAN,
    get_bearing,
)
from warnav_perception.sensors.ranging.scan import Scan
from warnav_perception.tuning import (
    BEAM_BIN_ANGLE,
    BEAM_LEARNING_RATE,
    EXISTING_BEAM_RATE,
    MIN_MISSING_ANGLE,
    MIN_RING_FRACTION,
    RELIABLE_BEAM_RATE,
)

BIN_COUNT = round(math.pi / 2 / BEAM_BIN_ANGLE)  # from straight down to the horizon
# What the absence of a return in a bin shows. A bin with a return, or with no beam, has 0.
SKIPPED = 1  # a beam is probably there
MISSING = 2  # the rest of its ring returns reliably, and it has failed repeatedly
LOST = 3  # the same, and it has itself returned before


class BeamHistory:
    """The fraction of scans with a return in each direction of the vehicle's frame.

    Directions that the vehicle blocks, or that the pattern seldom samples, keep a low fraction.
    """

    def __init__(self) -> None:
        self._rates = np.zeros((BEARING_COUNT, BIN_COUNT), np.float32)
        self._was_empty = np.ones(self._rates.shape, bool)
        self._has_returned = np.zeros(self._rates.shape, bool)
        self._scan_count = 0
        self.max_elevation = -math.pi / 2
        """Of any return so far (rad)."""

    def add_scan(self, scan: Scan) -> Pixels:
        """Return 0, SKIPPED, MISSING or LOST for each [bearing, elevation bin] of `scan`."""
        azimuths, elevations = scan.beam_directions
        self.max_elevation = float(elevations.max(initial=self.max_elevation))
        # The dilation tolerates a ring that straddles two bins, and a lone lost return.
        has_return = cv2.dilate(_mark_bins(azimuths, elevations), np.ones((3, 3), np.uint8))
        if not self._scan_count:  # a beam of a ring is assumed to resemble the rest of that ring
            fractions = has_return.mean(0)
            self._rates[:] = np.where(fractions > MIN_RING_FRACTION, fractions, has_return)
        is_empty = has_return == 0
        is_skipped = is_empty & (self._rates > EXISTING_BEAM_RATE)
        is_failing = is_empty & (self._rates > RELIABLE_BEAM_RATE)
        kernel = np.ones((round(MIN_MISSING_ANGLE * BEARINGS_PER_RADIAN) | 1, 1), np.uint8)
        is_missing = (is_failing & self._was_empty).view(np.uint8)
        is_missing = cv2.morphologyEx(is_missing, cv2.MORPH_OPEN, kernel).view(bool)
        self._scan_count, self._was_empty = self._scan_count + 1, is_empty
        self._has_returned |= ~is_empty
        # The failure of a working beam is learned slowly, so that it is evidence for several scans.
        changes = has_return - self._rates
        weight = max(BEAM_LEARNING_RATE, 1 / (self._scan_count + 1))
        if weight > BEAM_LEARNING_RATE:
            changes[is_failing & self._has_returned] *= BEAM_LEARNING_RATE / weight
        self._rates += weight * changes
        absences: Pixels = (
            is_skipped.view(np.uint8) + is_missing + (is_missing & self._has_returned)
        )
        return absences


@compile_kernel
def get_beam_bin(elevation: float) -> int:
    """Return the bin of `elevation` (rad), or BIN_COUNT above the horizon."""
    return min(max(int((elevation + math.pi / 2) / BEAM_BIN_ANGLE), 0), BIN_COUNT)


@compile_kernel
def _mark_bins(azimuths: Array, elevations: Array) -> Pixels:
    has_return = np.zeros((BEARING_COUNT, BIN_COUNT), np.uint8)
    for index in range(len(azimuths)):
        beam_bin = get_beam_bin(elevations[index])
        if beam_bin < BIN_COUNT:
            has_return[get_bearing(azimuths[index]), beam_bin] = 1
    return has_return
