"""Recognition of a raised surface whose edge has entered the sensor's blind ring.

In one scan, its top resembles ground at the end of a ramp. The map still has the edge.
"""

import math

from warnav_perception.arrays import Array
from warnav_perception.kernels import compile_inplace_kernel
from warnav_perception.mapping.layers.elevation import MEASURED, Elevation
from warnav_perception.mapping.layers.occupancy import Occupancy
from warnav_perception.mapping.ranging.observation import ScanFrame, transform_point
from warnav_perception.sensors.ranging.returns import BEARING_COUNT, Returns
from warnav_perception.tuning import CONFIRMING_HIT_COUNT, MIN_DROP_FRACTION


@compile_inplace_kernel
def raise_platform_heights(
    heights: Array,
    returns: Returns,
    wheel_level: float,
    frame: ScanFrame,
    occupancy: Occupancy,
    elevation: Elevation,
    max_step: float,
) -> None:
    """Measure `heights` from the wheels on each bearing whose first returns are on such a top."""
    starts, azimuths, _, ranges, z = returns
    tolerance = MIN_DROP_FRACTION * max_step
    for bearing in range(BEARING_COUNT):
        first, end = starts[bearing], starts[bearing + 1]
        if first == end or z[first] - wheel_level <= max_step or heights[first] > max_step:
            continue
        cos, sin, has_edge = math.cos(azimuths[first]), math.sin(azimuths[first]), False
        for step in range(min(int(2 * ranges[first] / frame.resolution), frame.grid_size)):
            distance = step * frame.resolution / 2
            x, y, top = transform_point(frame, cos * distance, sin * distance, z[first])
            if not (0 <= x < frame.grid_size and 0 <= y < frame.grid_size):
                break
            at = int(y), int(x)
            if occupancy.hit_count[at] == CONFIRMING_HIT_COUNT:
                has_edge |= abs(occupancy.top[at] - top) < tolerance
            elif elevation.state[at] == MEASURED and elevation.height[at] < top - tolerance:
                has_edge = False  # the obstacle has low ground behind it
        for index in range(first, end if has_edge else first):
            if abs(z[index] - z[first]) < tolerance:
                heights[index] = max(heights[index], z[index] - wheel_level)
