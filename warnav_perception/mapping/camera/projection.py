"""Projects a camera's segmentation onto the ground, to give a grid observation."""

import cv2
import numpy as np

from warnav_perception.arrays import Array, Pixels, Pose
from warnav_perception.geometry.sensor_pose import CameraPose
from warnav_perception.geometry.transforms import invert_pose, transform_points
from warnav_perception.labels import l5
from warnav_perception.mapping.camera.contacts import (
    PolarSamples,
    fill_under_vehicles,
    find_contacts,
    find_label_transitions,
    find_occupied_occlusions,
)
from warnav_perception.mapping.camera.ground_plane import GroundPlaneEstimator, HeightIntegrator
from warnav_perception.mapping.camera.measured_ground import (
    BEHIND_CREST,
    BEHIND_OBSTACLE,
    UNMEASURED,
    VISIBLE,
    MeasuredGround,
)
from warnav_perception.mapping.camera.observation import (
    BOUNDARY,
    DYNAMICALLY_OCCLUDED,
    GROUND,
    INCONCLUSIVE,
    OCCUPIED_OCCLUSION,
    STATICALLY_OCCLUDED,
    UNCERTAIN,
    UNOBSERVED,
    ImageObservation,
    ObstacleCells,
    compute_ground_costs,
)
from warnav_perception.mapping.camera.parallax import BoundaryTriangulator, PinholeView
from warnav_perception.mapping.camera.polar import PolarView
from warnav_perception.mapping.camera.relief import Relief
from warnav_perception.mapping.grid import GridGeometry
from warnav_perception.sensors.segmentation import Segmentation
from warnav_perception.settings import MapConfig
from warnav_perception.tuning import (
    CLEARING_CONFIDENCE,
    HIGH_CONFIDENCE,
    LOW_CONFIDENCE,
    MAX_FLAT_HEIGHT,
    MAX_LETHAL_RANGE,
    MIN_OVERHANG_GRADIENT,
    MIN_OVERHANG_HEIGHT,
    MIN_OVERHANG_POINT_COUNT,
    OVERHANG_SUPPORT_DISTANCE,
    SHORT_LETHAL_RANGE,
)

CELL_STATE_BY_LABEL = np.full(256, UNOBSERVED, np.uint8)
CELL_STATE_BY_LABEL[l5.BACKGROUND] = STATICALLY_OCCLUDED
CELL_STATE_BY_LABEL[list(l5.NAVIGABLE)] = GROUND
CELL_STATE_BY_LABEL[list(l5.MOVING)] = DYNAMICALLY_OCCLUDED


class CameraProjector:
    """Converts segmentations to grid observations, and caches the polar view between frames."""

    def __init__(self, config: MapConfig) -> None:
        self._grid, self._slope_margin = config.grid, config.projection.slope_margin
        self._headroom = config.vehicle.headroom
        self._ground_smoothing = config.projection.ground_smoothing
        self._views: dict[str, PolarView] = {}  # for the body's plane and for the ground's
        self.reset_path()
        probabilities = np.arange(256) / 255
        uncertainty = (HIGH_CONFIDENCE - probabilities) / (HIGH_CONFIDENCE - LOW_CONFIDENCE)
        self._cost_tables = compute_ground_costs(config.costs, np.clip(uncertainty, 0, 1))

    def reset_path(self) -> None:
        """Forget the earlier poses, after a jump in odometry."""
        self._ground_plane = GroundPlaneEstimator(self._ground_smoothing)
        self._triangulator, self._relief = BoundaryTriangulator(), Relief()
        self._height_integrator = HeightIntegrator()

    def project_segmentation(
        self,
        segmentation: Segmentation,
        camera_pose: CameraPose,
        geometry: GridGeometry,
        measured_ground: MeasuredGround | None,
    ) -> ImageObservation:
        """Project onto `measured_ground` or, if that is not in view, onto a plane with relief."""
        leveled_pose, polar = self._ground_plane.level_pose(camera_pose), None
        lethal_range, overhang_points = SHORT_LETHAL_RANGE, np.empty((0, 3))
        # Parallax has its own heights, which differ from the fixed frame's.
        ground_pose = self._height_integrator.correct_pose(camera_pose.ground_pose)
        optical_pose = ground_pose @ camera_pose.extrinsics
        view = PinholeView.from_labels(segmentation.labels, camera_pose.camera, optical_pose)
        if measured_ground:
            polar = self._get_polar_view(segmentation.labels, camera_pose, "body")
            polar = polar.apply_elevation(measured_ground, camera_pose.ground_pose)
        if polar is None:
            camera_pose = leveled_pose
            plane_pose = optical_pose @ invert_pose(camera_pose.extrinsics)
            overhang_points = self._measure_parallax(view, plane_pose)
            polar = self._get_polar_view(segmentation.labels, camera_pose, "plane")
            polar = polar.apply_elevation(self._relief, plane_pose) or polar
            lethal_range = (
                SHORT_LETHAL_RANGE if polar.max_height > MAX_FLAT_HEIGHT else MAX_LETHAL_RANGE
            )
        labels = polar.sample_image(segmentation.labels, cv2.INTER_NEAREST, l5.IGNORE)
        fill_under_vehicles(labels, polar)
        sample_states, sample_costs = self._classify_samples(segmentation, labels, polar)
        transitions = find_label_transitions(labels)
        occupied = find_occupied_occlusions(transitions)
        sample_states[occupied.bearing, occupied.range] = OCCUPIED_OCCLUSION
        rasterizer = _PolarRasterizer(polar, camera_pose, geometry)
        contacts, truncated_contacts = find_contacts(labels, transitions, polar)
        cell_states = rasterizer.rasterize_maximum(sample_states, UNOBSERVED)
        is_imprecise = polar.range_step * contacts.range > lethal_range * polar.camera_height
        if polar.visibility is not None:
            visibility = polar.visibility[
                contacts.bearing, contacts.range.clip(max=len(polar.ranges) - 1)
            ]
            # The edge of a measured obstacle or crest is no contact on the ground behind it.
            is_kept = (visibility < BEHIND_CREST) | (contacts.label != l5.BACKGROUND)
            contacts, is_imprecise = (
                contacts[is_kept],
                (is_imprecise | (visibility == UNMEASURED))[is_kept],
            )
        is_imprecise &= contacts.label == l5.BACKGROUND
        imprecise_cells = rasterizer.find_obstacle_cells(contacts[is_imprecise])
        cell_states[imprecise_cells.rows, imprecise_cells.columns] = OCCUPIED_OCCLUSION
        is_accurate = polar.compute_pixel_depth(polar.ranges) < geometry.resolution
        return ImageObservation(
            region=rasterizer.region,
            resolution=geometry.resolution,
            cell_states=cell_states,
            ground_labels=rasterizer.rasterize_maximum(labels, 0),
            ground_costs=rasterizer.rasterize_maximum(sample_costs, 0),
            distances=rasterizer.distances,
            accurate_range=float(polar.ranges[is_accurate].max(initial=0)),
            contacts=rasterizer.find_obstacle_cells(contacts[~is_imprecise]),
            truncated_contacts=rasterizer.find_obstacle_cells(truncated_contacts),
            sensor_position=rasterizer.sensor_position,
            view=view,
            overhang_points=overhang_points,
        )

    def _measure_parallax(self, view: PinholeView, plane_pose: Pose) -> Array:
        """Update the relief, and return the boundary points (N x 3) that may be overhangs."""
        points = self._triangulator.triangulate_boundary(view, plane_pose)
        self._relief.add_points(points, view)
        x, y, heights = transform_points(points, invert_pose(plane_pose)).T
        min_heights = np.maximum(MIN_OVERHANG_HEIGHT, MIN_OVERHANG_GRADIENT * np.hypot(x, y))
        points = points[(heights > min_heights) & (heights < self._headroom)]
        # A false match is alone, whereas an edge gives a point in every sampled column.
        distances = np.linalg.norm(points[:, None] - points, axis=2)
        is_edge = (distances < OVERHANG_SUPPORT_DISTANCE).sum(1) >= MIN_OVERHANG_POINT_COUNT
        overhang_points: Array = points[is_edge]
        return overhang_points

    def _get_polar_view(self, labels: Pixels, camera_pose: CameraPose, key: str) -> PolarView:
        camera = camera_pose.camera.resize_to((labels.shape[1], labels.shape[0]))
        cached = self._views.get(key)
        reused = cached and cached.reuse_view(camera, camera_pose.extrinsics)
        self._views[key] = reused or PolarView(
            camera, camera_pose.extrinsics, self._grid, self._slope_margin
        )
        return self._views[key]

    def _classify_samples(
        self, segmentation: Segmentation, labels: Pixels, polar: PolarView
    ) -> tuple[Pixels, Pixels]:
        """Return the cell state and the ground cost of each polar sample."""
        navigable = cv2.inRange(segmentation.labels, np.array(l5.ROAD), np.array(l5.DRIVABLE))
        boundary = polar.sample_image(navigable, cv2.INTER_LINEAR, 255) < 255
        boundary[:, polar.flat_range_count :] |= polar.sample_with_slope_margin(navigable, 255) == 0
        probability = cv2.resize(segmentation.navigable_probability, navigable.shape[::-1])
        probability = polar.sample_image(probability, cv2.INTER_NEAREST, 0)
        uncertain = probability < CLEARING_CONFIDENCE * 255
        # A sample that is both sums to INCONCLUSIVE.
        ground_states = boundary * np.uint8(BOUNDARY) + uncertain * np.uint8(UNCERTAIN)
        road_costs, drivable_costs = (cv2.LUT(probability, table) for table in self._cost_tables)
        costs = cv2.copyTo(drivable_costs, (labels == l5.DRIVABLE).view(np.uint8), road_costs)
        states = np.maximum(cv2.LUT(labels, CELL_STATE_BY_LABEL), ground_states)
        if polar.visibility is not None:
            states = np.maximum(states, (polar.visibility != VISIBLE) * np.uint8(INCONCLUSIVE))
            states[(polar.visibility == BEHIND_OBSTACLE) & (labels != l5.IGNORE)] = INCONCLUSIVE
        return states, costs


class _PolarRasterizer:
    """Maps polar samples to the region of the grid that a polar view covers."""

    def __init__(self, polar: PolarView, camera_pose: CameraPose, geometry: GridGeometry) -> None:
        self._polar, self._ground_pose, self._geometry = polar, camera_pose.ground_pose, geometry
        arc_indices = np.linspace(0, len(polar.bearings) - 1, 64).astype(int)
        outer_arc = polar.to_ground(arc_indices, np.full(len(arc_indices), len(polar.ranges)))
        outline = self._to_cells(np.vstack([polar.origin, outer_arc]))
        self._start = np.floor(outline.min(0) - 1).clip(0, geometry.grid_size - 1).astype(int)
        end = np.ceil(outline.max(0) + 1).clip(1, geometry.grid_size).astype(int)
        self.region = np.s_[self._start[1] : end[1], self._start[0] : end[0]]
        column, row = outline[0] - self._start
        self.sensor_position = float(row), float(column)

        # The cell corners, in meters in front of the camera and to its left.
        cos, sin = np.cos(polar.heading), np.sin(polar.heading)
        to_view = np.array([[cos, sin], [-sin, cos]]) @ np.linalg.inv(self._ground_pose[:2, :2])
        x, y = (
            (np.arange(count + 1) - sensor_coordinate).astype(np.float32)
            for count, sensor_coordinate in zip(end - self._start, (column, row), strict=True)
        )
        forward, left = (
            a * x + b * y[:, None] for a, b in (to_view * geometry.resolution).tolist()
        )
        corner_distances = cv2.magnitude(forward, left)
        first, second = polar.bearings[:2].tolist()
        self._bearing_index = (np.arctan2(left, forward) - first) / (second - first)
        self._range_index = corner_distances / polar.range_step - 0.5
        self.distances = corner_distances[1:, 1:]

    def rasterize_maximum(self, samples: Pixels, border_value: int) -> Pixels:
        """Return the maximum at each cell's four corners, so that a partial hazard is not free."""
        lookup = (self._range_index, self._bearing_index, cv2.INTER_NEAREST)
        corners = cv2.remap(samples, *lookup, None, cv2.BORDER_CONSTANT, (border_value,))
        return cv2.dilate(corners, np.ones((2, 2), np.uint8))[1:, 1:]

    def find_obstacle_cells(self, contacts: PolarSamples) -> ObstacleCells:
        """Return the cells of those `contacts` that are inside the region."""
        points = self._polar.to_ground(contacts.bearing, contacts.range)
        cells = np.floor(self._to_cells(points)).astype(int) - self._start
        is_inside = ((cells >= 0) & (cells < self.distances.shape[::-1])).all(1)
        return ObstacleCells(cells[is_inside, 1], cells[is_inside, 0], contacts.label[is_inside])

    def _to_cells(self, points: Array) -> Array:
        """Convert x, y points in the ground frame to fractional columns and rows of the grid."""
        pose = self._ground_pose
        return self._geometry.to_cells(points @ pose[:2, :2].T + pose[:2, 3])
