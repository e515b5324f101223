"""Every tuning value of ground estimation and mapping, with its unit.

The values that depend on the vehicle or on the user's policy are settings instead.
"""

import math

# Ground estimation in one scan

SURFACE_CELL_SIZE = 0.5  # m
SURFACE_GRID_SIZE = 256  # cells per side
SURFACE_TOLERANCE = 0.12  # m from the ground surface, within which a return refines it
GROUND_BIN_LENGTH = 0.25  # m along a bearing, near the sensor
GROUND_BIN_GROWTH = 0.02  # fraction of its range, which is a bin's length further out
GROUND_NOISE = 0.06  # m by which ground may deviate from its extrapolation over no distance
MAX_GROUND_GRADIENT = 0.6  # m/m; steeper terrain is an obstacle whatever `max_slope` is
MAX_RISE_LENGTH = 3.0  # m of a gap between returns over which the ground may be that steep
OCCLUDED_GRADIENT = 0.08  # m/m by which ground may diverge behind an obstacle or in a long gap
MAX_LATERAL_GAP = 1.5  # m over which ground spreads to an adjacent bearing
TREND_LENGTH = 1.0  # m over which the ground's gradient along a bearing is averaged
MAX_FACE_HEIGHT = 1.2  # m above a bin's lowest return, within which another shows a vertical face
MAX_BASE_HEIGHT = 1.0  # m by which the base frame may be above the ground without `ground_offset`
MULTIPATH_RANGE_RATIO = 1.25  # of a lone return's range to its neighbors', for a reflection
MULTIPATH_DEPTH = 0.1  # m below those neighbors
MULTIPATH_DEPTH_RATIO = 1.15  # of its depth below the sensor to theirs
STEP_CELL_SIZE = 0.15  # m; a step is measured against the lowest return in 3 x 3 such cells
MIN_STEP_FRACTION = 0.65  # of `max_step`, by which the top of a step must be above the surface
MAX_DEPTH_BELOW_GROUND = 1.5  # multiples of `max_step`; a lower return is not ground

# Missing returns

BEAM_BIN_ANGLE = math.radians(0.5)  # rad of elevation
BEAM_LEARNING_RATE = 0.02  # per scan, once 50 scans have been averaged
RELIABLE_BEAM_RATE = 0.9  # fraction of scans with a return, above which its absence shows a hole
EXISTING_BEAM_RATE = 0.5  # the same, above which its absence prevents interpolation
MIN_RING_FRACTION = 0.75  # of the bearings with a return at one elevation, which shows a ring
MIN_MISSING_ANGLE = math.radians(6)  # rad of azimuth; a narrower failure is at a shadow's edge
MAX_MISSING_RANGE = 12.0  # m; further away, ordinary ground may return nothing
MIN_MISSING_GRADIENT = 0.13  # m/m; so it may for a beam that descends less steeply
RELIABLE_RETURN_RANGE = 7.0  # m; closer than this, even wet ground gives a return
MIN_MISSING_LENGTH = 0.8  # m of level ground without returns that is water or a pit

# Ground profiles along a bearing

MIN_SPAN_LENGTH = 0.1  # m; a shorter gap between returns is merged with the next
CERTAIN_GAP = 0.6  # m between returns, up to which interpolated ground has its class's cost
MAX_FREE_GAP = 2.2  # m between returns, at which it costs `cost_uncertain`; beyond, it is unknown
MAX_INTERPOLATED_GAP = 6.0  # m between returns, up to which a camera may label the ground
MAX_UNDERSIDE_LENGTH = 4.0  # m behind an obstacle's front, within which a return may be under it
MIN_UNDERSIDE_HEIGHT = 0.5  # m; a lower obstacle is assumed to have no underside
MIN_HOLE_DEPTH = 0.04  # m below both rims, at which a return may be on the far wall of a hole
MIN_HOLE_DEPTH_PER_METER = 0.003  # m more for each m of range
MIN_DROP_GRADIENT = 0.03  # m/m of the gap, by which ground may fall unobserved and be no drop
MIN_DROP_FRACTION = 0.7  # of `max_step`; ground that resumes this much lower may hide a drop
PROVEN_SLOPE_FRACTION = 0.85  # of the gradient of `max_slope`, at which a mean fall is lethal
# `lethal_shadow_within` does not apply to a hole shallower than this fraction of `max_step`,
# nor to a drop of under MAX_BUMP_RATIO steps that only a beam below GRAZING_GRADIENT (m/m) shows.
STRONG_HOLE_FRACTION, MAX_BUMP_RATIO, GRAZING_GRADIENT = 0.4, 2.5, 0.2
RIM_SEARCH_LENGTH = 1.5  # m beyond a low return
HOLE_MARGIN = 0.5  # m before the point where a beam entered a hole, over which that may extend
MAX_DROP_LENGTH = 3.0  # m that are marked beyond a rim
MAX_CLEARING_GAP = 0.3  # m between returns; a wheel bridges any hole between them
MIN_HOLE_CELL_COUNT = 5  # of 3 x 3 cells; a narrower unobserved strip cannot trap a wheel
MIN_LETHAL_CELL_COUNT = 8  # of 3 x 3 cells, for `lethal_shadow_within` to apply

# Elevation

HEIGHT_NOISE = 0.015  # m, standard deviation of a return's height at zero range
HEIGHT_NOISE_PER_METER = 0.003  # m more for each m of range
INTERPOLATION_NOISE = 0.05  # m more for each m between the two returns
LONE_RETURN_NOISE = 0.1  # m more for one return that no span connects to another
HEIGHT_DRIFT = 0.02  # m per square root of a second
REGISTRATION_SCALE = 0.04  # m; a larger residual has less weight in aligning the map with a scan
MIN_REGISTRATION_COUNT = 60  # returns on measured cells
REGISTRATION_TILT_PRIOR = 20.0  # m^2; keeps the tilt near zero where the returns span less
SLOPE_WINDOW = 0.9  # m over which slope and roughness are measured
FREE_SLOPE = 3.0  # degrees, below which a slope adds no cost
SLOPE_COST_EXPONENT = 1.5  # of the slope as a fraction of the interval up to `max_slope`
FREE_STEP_FRACTION = 0.3  # of `max_step`, below which a step adds no cost
FREE_ROUGHNESS = 0.02  # m, below which roughness adds no cost
MAX_ROUGHNESS_FRACTION = 0.5  # of `max_step`, at which roughness costs `cost_uncertain`

# Occupancy

MIN_DYNAMIC_HEIGHT = 0.08  # m; a lower return that is labeled pedestrian or vehicle is ground
CONFIRMING_HIT_COUNT = 3  # returns, in adjacent beams or in successive scans, that make an obstacle
RAY_RANGE_TOLERANCE = 0.15  # m from a cell, within which a ray ends at it
RAY_RANGE_TOLERANCE_PER_METER = 0.01  # m more for each m of range
SUPPORT_HALF_ANGLE = math.radians(0.9)  # rad to each side of a return, in which others support it
SPARSE_RANGE = 8.0  # m, beyond which two returns suffice if no ray passes beside them
MIN_SUPPORTING_COUNT, SUPPORT_DISTANCE = 4, 0.4  # supported returns within m, that support another
SUPPORT_HEIGHT = 0.15  # m above and below
CLEARING_HALF_ANGLE = math.radians(0.5)  # rad to each side of a cell, in which rays clear it
CLEARING_MARGIN = 0.02  # m inside an obstacle's top and bottom that a ray must pass
CLEARING_MARGIN_PER_METER = 0.004  # m more for each m of range
MAX_CLEARING_RANGE_RATIO = 2.0  # to the range from which the obstacle was marked, plus the slack
MAX_BEAM_SPACING = math.radians(3)  # rad; a taller obstacle cannot be between two rings
INCONCLUSIVE_SCAN_COUNT = 300  # scans that clear an obstacle which may be between the beams
POLE_SLOT_WIDTH = 0.015  # m; rays this dense cannot all miss a pole
MAX_POLE_SCATTER = 0.025  # m, horizontal standard deviation of the returns from a pole
STATIONARY_SCAN_COUNT = 12  # the same, if the sensor has not moved since it last hit the obstacle
STATIONARY_DISTANCE, STATIONARY_ANGLE = 0.03, 0.005  # m, rad
PEDESTRIAN_HEIGHTS = (0.2, 1.2)  # m; rays between these clear a camera's dynamic obstacle

# Vegetation

VEGETATION_WINDOW = 0.9  # m over which returns are pooled
MIN_INVERTED_FRACTION = 0.06  # of the returns, that end nearer than the beam below or beside
MAX_RETURN_COUNT = 40.0  # in one cell; beyond this, older returns decay
COHERENCE_TOLERANCE = 0.035  # m between the ranges of adjacent returns from a solid surface
COHERENCE_TOLERANCE_PER_METER = 0.004  # m more for each m of range
CHANCE_COHERENCE = 0.45  # fraction of the returns from dense grass that are that close
SOLID_SIGNIFICANCE = 1.2  # multiples of the root of the return count, by which a solid exceeds it

# Class evidence from returns

MAX_VOTES_PER_SCAN = 3.0  # returns in one cell
MAX_VOTE_COUNT = 15.0  # beyond this, older votes decay
INTERPOLATED_VOTE = 0.1  # of a cell between two returns

# Returns from the vehicle's own body

SELF_RETURN_RANGE = 4.0  # m from the sensor
SELF_RETURN_CELL_SIZE = 0.2  # m
SELF_RETURN_SPACING = 0.25  # m of travel between two scans that are compared
SELF_RETURN_TRAVEL = 4.0  # m of travel over which they must persist
SELF_RETURN_FRACTION = 0.7  # of those scans

# Odometry

# Loose bounds on a ground vehicle's motion, because exceeding them discards real hazards.
JUMP_TRANSLATION, JUMP_ROTATION = 1.0, 0.4  # m, rad
MAX_SPEED, MAX_ACCELERATION, MAX_ANGULAR_SPEED = 40.0, 10.0, 4.0  # m/s, m/s^2, rad/s
SLIP_TRANSLATION = 0.1  # m of unexplained motion, beyond which remembered ground is misplaced
STAMP_JITTER_FRACTION = 0.6  # of the motion between two frames, which uneven stamps can explain

# Projection of a camera's labels

# The cost rises as the probability of ground falls from the first to the second.
HIGH_CONFIDENCE, LOW_CONFIDENCE = 0.9, 0.5
CLEARING_CONFIDENCE = 0.7  # probability of ground, above which it clears a hazard
# In camera heights. Beyond this, one degree of slope moves a contact by a quarter of its range, and
# a planner would avoid a wall that is not there, so a background contact is not marked lethal.
MAX_LETHAL_RANGE = 14
# The same on hills, and on measured ground, where a range sensor marks the solid obstacles.
SHORT_LETHAL_RANGE = 7
MAX_FLAT_HEIGHT = 0.4  # m from the plane; more relief is a hill
MAX_UNMEASURED_LENGTH = 0.3  # m beyond measured ground, within which a camera may still label it
OCCLUSION_DEPTH = 0.1  # m below the line of sight, beyond which ground is occluded
FLAT_GROUND_RANGE = 8.0  # m; `slope_margin` grows from zero here to its full value at twice this
MAX_PATH_BIAS = math.radians(2.5)  # rad between the path and the body; more is an odometry error
# Contacts on adjacent bearings belong to one outline if their ranges differ by at most the larger
# of these two.
OUTLINE_GAP_METERS, OUTLINE_GAP_PIXELS = 0.15, 2.0
MIN_DYNAMIC_OBSTACLE_DEPTH = 0.15  # m; no pedestrian or vehicle is thinner
MAX_PEDESTRIAN_OVERHANG = 0.4  # m by which a pedestrian's body extends sideways past the feet
OVERHANG_RANGE_RATIO = 1.2  # a contact beyond this multiple of the feet's range is an overhang
MAX_RIM_DEPTH = 2.5  # m of background between the ground and a dynamic obstacle's contact
MAX_CAR_WHEELBASE, MAX_TRUCK_WHEELBASE, MAX_TRUCK_CLEARANCE = 3.5, 8.0, 0.65  # m

# Parallax

KEYFRAME_SPACING = 0.4  # m of travel between the masks that are kept
MIN_PARALLAX_DEPTH, MAX_PARALLAX_DEPTH = 1.0, 30.0  # m
OUTLIER_ERROR = 4.0  # pixels from the boundary, beyond which a keyframe's error grows no more
MAX_MATCH_ERROR = 1.0  # pixels, as the mean over the keyframes
MATCH_MARGIN = 0.4  # pixels above the least error, within which another depth matches as well
MAX_DEPTH_RATIO = 1.35  # of the furthest matching depth to the nearest
DEPTH_MARGIN_FRACTION = 0.3  # of that interval, at each end, that is too unlikely to be selected
MIN_HORIZON_GRADIENT = 0.01  # m/m from the horizon, within which a ray is not triangulated
MIN_OVERHANG_HEIGHT = 0.35  # m above the plane
MIN_OVERHANG_GRADIENT = 0.1  # m/m; a lower edge at that distance is more likely on rising ground
MIN_OVERHANG_POINT_COUNT, OVERHANG_SUPPORT_DISTANCE = 7, 0.4  # points of one frame, within m
PARALLAX_CLEARING_MARGIN = 6  # pixels of ground above and below a point, which show it to be empty
RELIEF_POINT_COUNT = 2000  # the most recent points, which the relief is fitted to
RELIEF_CELL_SIZE = 2.0  # m; the points of a cell are summarized by their median
MIN_CELL_POINT_COUNT = 8  # the ragged boundary in a real mask gives fewer false matches
MIN_RISING_CELL_COUNT = 3  # such cells above the plane, without which it is kept
RELIEF_LENGTH = 12.0  # m over which the relief is smooth
RELIEF_NOISE_RATIO = 0.035  # the variance of a cell's median, relative to the relief's
MIN_RELIEF_GRADIENT = 0.002  # m/m; less is noise
MAX_RELIEF_GRADIENT = 0.25  # m/m

# Memory of a camera's labels

SIMILAR_RANGE_RATIO = 1.2  # a view from up to this many times as far is as good as another
CLEARING_SLACK = 1.0  # m more, or what was marked at the blind zone's edge could never clear
SAME_OBSTACLE_DISTANCE = 1.0  # m; a mark this near a new contact is an older view of the same one
MIN_APPROACH = 0.5  # m by which a view must be nearer to move a contact
DISTRUST_DURATION = 3.0  # s after a hazard is cleared, in which the model may only have missed it
OWNERSHIP_DURATION = 0.5  # s after a sensor marks a cell, in which no other sensor clears it
DYNAMIC_CLEAR_FRAMES = 2  # frames that show ground, after which a pedestrian or vehicle has left

# Pedestrians who leave the view

WALKING_SPEED = 1.2  # m/s
RECENTLY_EMPTY_DURATION = 1.5  # s; a pedestrian on ground that was empty this recently has moved
MIN_WALK_DURATION = 0.45  # s; a model's false positives seldom last so long
EXIT_DISTANCE = 0.4  # m from where a pedestrian was last observed, to where they left the view
BLIND_ZONE = (0.6, 6.0)  # m from the sensor, in which an unobserved pedestrian is marked
