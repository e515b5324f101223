"""A procedural scene: terrain, static objects, pedestrians, and their ground truth labels."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import cv2
import numpy as np

from warnav_perception.arrays import Array, Pixels
from warnav_perception.labels import l5
from warnav_perception.simulation import earthworks, features, objects
from warnav_perception.simulation.ground import (
    BOUNDS_MAX,
    BOUNDS_MIN,
    GRASS,
    ROUTE_LENGTH,
    SURFACE_TO_L5,
    TEXEL_SIZE,
    Crater,
    Ground,
    compute_raster_axes,
    sample_raster,
)
from warnav_perception.simulation.shapes import Solid, make_axis_pose

ROBOT_SPEED = 2.0  # m/s along x
ROUTE_CLEARANCE = 1.1  # m kept free of obstacles on each side of the route
ENDPOINT_CLEARANCE = 3.5  # m kept free of obstacles around the start and the goal
MAX_OBSTACLE_HEIGHT = 2.0  # m; a solid that is entirely above this is not an obstacle
PEDESTRIAN_RADIUS = 0.25  # m
MIN_PEDESTRIAN_DISTANCE = 1.3  # m; pedestrians do not approach the robot more closely
MAX_PLACEMENT_ATTEMPTS = 30
EARTHWORK_MARGIN = 0.2  # m kept free of other obstacles around an earthwork


@dataclass
class Pedestrian:
    """A pedestrian who walks back and forth along a line segment."""

    endpoints: Array
    """Shape (2, 2): the x and y of the segment's two ends, in m."""
    speed: float
    """In m/s."""
    appearance_seed: int
    distance_walked: float
    """In m."""

    def get_position(self, extra_distance: float = 0.0) -> Array:
        """Return the x and y after walking a further `extra_distance` (m)."""
        segment = self.endpoints[1] - self.endpoints[0]
        distance = self.distance_walked + extra_distance
        fraction = 1 - abs(distance / np.linalg.norm(segment) % 2 - 1)
        position: Array = self.endpoints[0] + fraction * segment
        return position


class World:
    """The scene that `seed` generates. `solids` holds the static objects, in the world frame.

    `feature_names` may add earthworks, which the other objects avoid, and tall grass.
    """

    def __init__(self, seed: int, feature_names: Collection[str] = ()) -> None:
        self.seed = seed
        self._rng = rng = np.random.default_rng([seed, 0])
        self.ground = ground = Ground(rng)
        self.solids: list[Solid] = []
        self.earthworks: list[earthworks.Earthwork] = []
        # Nonzero at the texels where no further object may be placed.
        self._reserved = np.zeros(ground.surfaces.shape, np.uint8)
        self._labels = np.full(ground.surfaces.shape, l5.IGNORE, np.uint8)
        route = _convert_to_texels(ground.get_route_points(np.arange(-1, ROUTE_LENGTH + 1, 0.25)))
        cv2.polylines(self._reserved, [route], False, (1,), round(2 * ROUTE_CLEARANCE / TEXEL_SIZE))
        endpoint_radius = round(ENDPOINT_CLEARANCE / TEXEL_SIZE)
        for endpoint in _convert_to_texels(ground.get_route_points([0, ROUTE_LENGTH])):
            cv2.circle(self._reserved, endpoint.tolist(), endpoint_radius, (1,), cv2.FILLED)

        self._add_earthworks(feature_names)
        for _ in range(rng.integers(2, 7)):
            self._place_crater()
        half_width, street_end_x = ground.road_half_width, ground.street_end_x
        for x in np.arange(-4, street_end_x, 9):
            for y_sign in (-1, 1):
                offset_range = (y_sign * (half_width + 4.5), y_sign * (half_width + 7))
                self._place_object(objects.build_building, (x, x + 3), offset_range, 0.03)
        for build_object, max_count, max_offset, max_yaw in (
            (objects.build_vehicle, 4, half_width + 2.5, 0.25),
            (objects.build_wreck, 3, half_width + 3, 3),
            (objects.build_rubble, 7, half_width + 3, 3),
            (objects.build_pole, 8, half_width + 3, 3),
            (objects.build_rock, 8, 8, 3),
        ):
            for _ in range(rng.integers(1, max_count + 1)):
                offset_range = (-max_offset, max_offset)
                self._place_object(build_object, (3, ROUTE_LENGTH + 6), offset_range, max_yaw)
        vegetation_x_range = (street_end_x - 6, BOUNDS_MAX[0] - 3)
        vegetation_offset_range = (BOUNDS_MIN[1] + 2, BOUNDS_MAX[1] - 2)
        for build_object in (objects.build_tree, objects.build_bush):
            for _ in range(rng.integers(6, 26)):
                self._place_object(build_object, vegetation_x_range, vegetation_offset_range, 3)
        self._labels = np.where(
            self._labels == l5.IGNORE, SURFACE_TO_L5[ground.surfaces], self._labels
        )
        candidates = (self._sample_pedestrian() for _ in range(rng.integers(1, 5)))
        self.pedestrians = [pedestrian for pedestrian in candidates if pedestrian]
        if features.GRASS in feature_names:
            self._add_tall_grass()

    def advance_pedestrians(self, duration_s: float, robot_position: Array) -> None:
        """Move each pedestrian, unless it would approach to within MIN_PEDESTRIAN_DISTANCE."""
        for pedestrian in self.pedestrians:
            step = pedestrian.speed * duration_s
            current_distance = np.linalg.norm(pedestrian.get_position() - robot_position)
            next_distance = np.linalg.norm(pedestrian.get_position(step) - robot_position)
            if next_distance > current_distance or next_distance > MIN_PEDESTRIAN_DISTANCE:
                pedestrian.distance_walked += step

    def build_pedestrian_solids(self) -> list[Solid]:
        """Return the solids of all pedestrians at their current poses, in the world frame."""
        solids = []
        for pedestrian in self.pedestrians:
            position = pedestrian.get_position()
            dx, dy = pedestrian.get_position(0.01) - position
            translation = (*position, *self.ground.interpolate_height(position))
            pose = make_axis_pose(translation, "z", np.arctan2(dy, dx))
            limb_angle = 0.28 * np.sin(pedestrian.distance_walked * 4.5)
            body_parts = objects.build_pedestrian(pedestrian.appearance_seed, limb_angle)
            solids += [solid.apply_pose(pose) for solid in body_parts]
        return solids

    def rasterize_labels(self) -> Pixels:
        """Return the L5 id of each terrain texel, with pedestrians at their current positions."""
        labels, radius = self._labels.copy(), round(PEDESTRIAN_RADIUS / TEXEL_SIZE)
        for pedestrian in self.pedestrians:
            center = _convert_to_texels(pedestrian.get_position()).tolist()
            cv2.circle(labels, center, radius, (l5.PEDESTRIAN,), cv2.FILLED)
        return labels

    def _add_earthworks(self, feature_names: Collection[str]) -> None:
        if features.LEDGES in feature_names:
            rng = features.create_feature_rng(self.seed, features.LEDGES)
            for _ in range(rng.integers(1, 3)):
                self._place_earthwork(earthworks.sample_drop(rng), rng)
                self._place_earthwork(earthworks.sample_platform(rng), rng)
        if features.TRENCHES in feature_names:
            rng = features.create_feature_rng(self.seed, features.TRENCHES)
            for _ in range(rng.integers(2, 5)):
                self._place_earthwork(earthworks.sample_trench(rng), rng)

    def _place_earthwork(self, earthwork: earthworks.Earthwork, rng: np.random.Generator) -> None:
        """Move `earthwork` to a random free position near the route, or omit it if none is."""
        for max_offset in np.linspace(2, 10, 5 * MAX_PLACEMENT_ATTEMPTS):
            x, offset = rng.uniform((4, -max_offset), (ROUTE_LENGTH, max_offset))
            center = self.ground.get_route_points(x) + np.array([0, offset])
            candidate = replace(earthwork, center=center)
            if self._reserve_footprint(candidate.compute_outline(EARTHWORK_MARGIN)):
                self.earthworks.append(candidate)
                self._label_footprint(candidate.compute_outline(), l5.BACKGROUND)
                return

    def _add_tall_grass(self) -> None:
        """Add one patch across the route, and others near the road that may conceal a rock."""
        self._rng = rng = features.create_feature_rng(self.seed, features.GRASS)
        path_width = round(4 * PEDESTRIAN_RADIUS / TEXEL_SIZE)
        for pedestrian in self.pedestrians:
            path = _convert_to_texels(pedestrian.endpoints)
            cv2.polylines(self._reserved, [path], False, (1,), path_width)
        centers = [self.ground.get_route_points(rng.uniform(6, ROUTE_LENGTH - 6))]
        ranges = ((5, ROUTE_LENGTH), (-4, 4))  # of x, and of the offset from the road's center
        for has_rock in rng.random(rng.integers(2, 4)) < 0.6:
            rock_position = (
                self._place_object(objects.build_low_rock, *ranges, 3) if has_rock else None
            )
            if rock_position is None:
                centers.append(self._sample_position(*ranges))
            else:
                centers.append(rock_position + rng.uniform(-0.4, 0.4, 2))
        for center in centers:
            self._add_grass_patch(center)

    def _add_grass_patch(self, center: Array) -> None:
        """Cover the navigable ground in a disk about `center` with tall grass."""
        rng = self._rng
        radius, height = rng.uniform(1.5, 2.5), rng.uniform(0.3, 0.45)  # m
        blade_density = rng.uniform(80, 250)  # per m²
        x, y = compute_raster_axes(TEXEL_SIZE)
        is_covered = (np.hypot(x - center[0], y - center[1]) < radius) & l5.is_navigable(
            self._labels
        )
        self.ground.surfaces[is_covered], self._labels[is_covered] = GRASS, l5.DRIVABLE
        roots = center + rng.uniform(-radius, radius, (round(blade_density * 4 * radius**2), 2))
        if len(roots := roots[sample_raster(is_covered, roots)]):
            roots = np.column_stack([roots, self.ground.interpolate_height(roots)])
            self.solids.append(objects.build_grass(rng, roots, height))

    def _place_crater(self) -> None:
        for _ in range(MAX_PLACEMENT_ATTEMPTS):
            center = self._sample_position((4, ROUTE_LENGTH), (-5, 5))
            crater = Crater(center, self._rng.uniform(0.6, 1.8))
            angles = np.linspace(0, 2 * np.pi, 16)[:, None]
            outline = crater.center + crater.radius * np.hstack([np.cos(angles), np.sin(angles)])
            if self._reserve_footprint(outline):
                self.ground.add_crater(crater, self._rng)
                return

    def _place_object(
        self,
        build_object: Callable[[np.random.Generator], list[Solid]],
        x_range: tuple[float, float],
        offset_range: tuple[float, float],
        max_yaw: float,
    ) -> Array | None:
        """Add an object at a random free position and return that, or None if there is none.

        The ranges are those of `_sample_position`, and `max_yaw` is in rad.
        """
        solids = build_object(self._rng)
        obstacles = [solid for solid in solids if solid.vertices[:, 2].min() < MAX_OBSTACLE_HEIGHT]
        for _ in range(MAX_PLACEMENT_ATTEMPTS):
            position = self._sample_position(x_range, offset_range)
            yaw = self._rng.uniform(-max_yaw, max_yaw)
            pose = make_axis_pose((*position, *self.ground.interpolate_height(position)), "z", yaw)
            if build_object is objects.build_vehicle:
                pose = self.ground.compute_vehicle_pose(position, yaw)
            outlines = [solid.apply_pose(pose).vertices[:, :2] for solid in obstacles]
            if self._reserve_footprint(np.vstack(outlines)):
                self.solids += [solid.apply_pose(pose) for solid in solids]
                for solid, outline in zip(obstacles, outlines, strict=True):
                    self._label_footprint(outline, objects.get_material(solid.material).class_id)
                return position
        return None

    def _label_footprint(self, outline: Array, class_id: int) -> None:
        cv2.fillConvexPoly(self._labels, cv2.convexHull(_convert_to_texels(outline)), (class_id,))

    def _sample_position(
        self, x_range: tuple[float, float], offset_range: tuple[float, float]
    ) -> Array:
        """Return a random x and y, whose y offset from the road's center is in `offset_range`."""
        x = self._rng.uniform(*x_range)
        offset = self._rng.uniform(min(offset_range), max(offset_range))
        return np.array([x, self.ground.get_road_center(x) + offset])

    def _reserve_footprint(self, outline: Array) -> bool:
        """Reserve the convex hull of `outline` (N, 2) if it is free, and return whether it was."""
        footprint = np.zeros_like(self._reserved)
        cv2.fillConvexPoly(footprint, cv2.convexHull(_convert_to_texels(outline)), (1,))
        if cv2.countNonZero(footprint & self._reserved):
            return False
        self._reserved |= footprint
        return True

    def _sample_pedestrian(self) -> Pedestrian | None:
        """Return a random pedestrian, or None if no attempt gives a valid one.

        A valid one stays on navigable ground, and clear of a robot that follows the route at
        ROBOT_SPEED.
        """
        rng, times = self._rng, np.arange(0, ROUTE_LENGTH / ROBOT_SPEED, 0.1)
        margin_offsets = 0.4 * np.array([(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)])
        for _ in range(10 * MAX_PLACEMENT_ATTEMPTS):
            start = self._sample_position((5, ROUTE_LENGTH), (-5, 5))
            endpoints = np.array([start, start + rng.uniform(-6, 6, 2)])
            pedestrian = Pedestrian(
                endpoints, rng.uniform(0.5, 1.5), int(rng.integers(1 << 30)), rng.uniform(0, 9)
            )
            corridor = np.linspace(endpoints[0], endpoints[1], 200)[:, None] + margin_offsets
            if l5.is_navigable(sample_raster(self._labels, corridor)).all():
                positions = [pedestrian.get_position(pedestrian.speed * time) for time in times]
                offsets = positions - self.ground.get_route_points(ROBOT_SPEED * times)
                if np.linalg.norm(offsets, axis=1).min() > MIN_PEDESTRIAN_DISTANCE + 0.2:
                    return pedestrian
        return None


def _convert_to_texels(points: Array) -> Array:
    """Return the (column, row) texel indices of the x and y `points`."""
    texels: Array = np.floor((points - BOUNDS_MIN) / TEXEL_SIZE).astype(np.int32)
    return texels
