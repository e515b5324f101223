"""The rolling map that every sensor writes: its layers, and how a frame updates them."""

from typing import NamedTuple

import cv2
import numpy as np

from warnav_perception.arrays import Array, Pixels
from warnav_perception.labels import l5
from warnav_perception.mapping.camera import observation as states
from warnav_perception.mapping.camera.observation import ImageObservation
from warnav_perception.mapping.grid import GridGeometry, Region
from warnav_perception.mapping.layers import camera_semantics, occupancy, overhangs
from warnav_perception.mapping.layers.arrays import create_layer, crop_layer, shift_layer
from warnav_perception.mapping.layers.camera_semantics import CameraSemantics
from warnav_perception.mapping.layers.dynamic import DynamicObstacles, update_dynamic_obstacles
from warnav_perception.mapping.layers.elevation import (
    Elevation,
    Shape,
    compute_shape,
    update_elevation,
)
from warnav_perception.mapping.layers.negative_obstacles import (
    NegativeObstacles,
    update_negative_obstacles,
)
from warnav_perception.mapping.layers.occupancy import Occupancy
from warnav_perception.mapping.layers.pedestrian_reach import (
    PedestrianObservation,
    PedestrianReach,
    spread_pedestrians,
    update_moving_pedestrians,
)
from warnav_perception.mapping.layers.range_semantics import RangeSemantics, update_range_semantics
from warnav_perception.mapping.layers.vegetation import Vegetation, update_vegetation
from warnav_perception.mapping.ranging.observation import (
    ScanFrame,
    ScanInput,
    locate_returns,
    observe_scan,
)
from warnav_perception.mapping.ranging.platforms import raise_platform_heights
from warnav_perception.mapping.ranging.profiles import NEARBY_DROP, POSSIBLE_DROP
from warnav_perception.mapping.ranging.registration import add_plane, estimate_height_error
from warnav_perception.mapping.ranging.return_kinds import Limits
from warnav_perception.settings import MapConfig
from warnav_perception.tuning import BLIND_ZONE, CONFIRMING_HIT_COUNT


class RangeLayers(NamedTuple):
    """The layers that only a LiDAR or a depth camera writes."""

    elevation: Elevation
    shape: Shape
    occupancy: Occupancy
    negative_obstacles: NegativeObstacles
    semantics: RangeSemantics
    vegetation: Vegetation


class TerrainMap:
    """Times are in seconds since the map began."""

    def __init__(self, config: MapConfig, geometry: GridGeometry) -> None:
        self._config, self.geometry = config, geometry
        self.camera_semantics = create_layer(CameraSemantics, geometry.grid_size)
        self.overhangs = create_layer(overhangs.Overhangs, geometry.grid_size)
        self.dynamic_obstacles = create_layer(DynamicObstacles, geometry.grid_size)
        self.pedestrian_reach = create_layer(PedestrianReach, geometry.grid_size)
        self.range_layers: RangeLayers | None = None
        self.has_images = False
        self._last_time = 0.0
        # By sensor index: when it was last added, and the cells near it in which it sees people.
        self._views: dict[int, tuple[float, GridGeometry, Region, Array]] = {}

    def move_grid(self, geometry: GridGeometry) -> None:
        offsets = np.subtract(geometry.first_cell, self.geometry.first_cell).tolist()
        camera_layers = (
            self.camera_semantics,
            self.overhangs,
            self.dynamic_obstacles,
        ) * self.has_images
        for layer in (*camera_layers, self.pedestrian_reach, *(self.range_layers or ())):
            shift_layer(layer, *offsets)
        self.geometry = geometry

    def forget_ground(self, cameras_only: bool = False) -> None:
        """Make all free ground unknown, and keep the hazards."""
        self.camera_semantics.ground_until.fill(0)
        if self.range_layers and not cameras_only:
            self.range_layers.semantics.ground_until.fill(0)
            self.range_layers.elevation.state.fill(0)

    def add_image(
        self, image: ImageObservation, source: int, is_source_working: Array, now: float
    ) -> None:
        """Add the view of the camera with index `source`. See `update_hazards` for the others."""
        config, self.has_images = self._config.memory, True
        semantics = crop_layer(self.camera_semantics, image.region)
        dynamic = crop_layer(self.dynamic_obstacles, image.region)
        contacts = camera_semantics.find_contact_cells(semantics, image)
        camera_semantics.update_hazards(
            semantics, image, contacts[l5.BACKGROUND], source, is_source_working, config, now
        )
        hazard = self.camera_semantics.hazard
        self._promote_near_cells(
            hazard, image.sensor_cell, camera_semantics.OCCLUDED, camera_semantics.LETHAL_OCCLUSION
        )
        overhangs.update_overhangs(
            self.overhangs, image.overhang_points, image.view, self.geometry, config.clear_frames
        )
        self._promote_near_cells(
            self.overhangs.state, image.sensor_cell, overhangs.CONFIRMED, overhangs.LETHAL_OVERHANG
        )
        is_vacated = update_dynamic_obstacles(dynamic, image, contacts, source, config, now)
        has_dynamic_obstacle = dynamic.until > now
        camera_semantics.update_ground(semantics, image, has_dynamic_obstacle, config, now)
        pedestrians = PedestrianObservation(
            is_observed=image.cell_states != states.UNOBSERVED,
            is_empty=(image.cell_states == states.GROUND) & ~has_dynamic_obstacle,
            is_foot=image.build_contact_mask(l5.PEDESTRIAN),
            is_pedestrian=contacts[l5.PEDESTRIAN],
            is_vacated=is_vacated,
        )
        self._update_pedestrians(pedestrians, image.region, image.sensor_cell, source, now)

    def add_scan(self, scan_input: ScanInput, source: int, now: float) -> None:
        """Add a LiDAR or depth scan of the sensor with index `source`."""
        scan, coverage, memory = scan_input.scan, scan_input.coverage, self._config.memory
        if self.range_layers is None:
            layer_classes, size = RangeLayers.__annotations__.values(), self.geometry.grid_size
            self.range_layers = RangeLayers(*(create_layer(cls, size) for cls in layer_classes))
        elevation, shape, obstacles, drops, semantics, vegetation = self.range_layers
        frame = ScanFrame.from_pose(coverage.pose, self.geometry)
        limits = Limits.from_config(self._config.vehicle, coverage.max_range)
        located = locate_returns(frame, scan.points, scan.returns.ranges, limits.max_range)

        # The map and the scan correct each other's heights, and then the scan is rasterized.
        plane = estimate_height_error(elevation, located, scan.heights, frame)
        for map_heights in (elevation.height, obstacles.bottom, obstacles.top):
            add_plane(map_heights, plane, frame)
        heights = scan.step_heights.copy()
        raise_platform_heights(
            heights, scan.returns, scan.wheel_level, frame, obstacles, elevation, limits.max_step
        )
        kinds, ground, hits, hit_indices = observe_scan(scan_input, located, heights, frame, limits)

        sensor_cell = self.geometry.get_cell(coverage.pose[:2, 3])
        region = self.geometry.get_square(sensor_cell, BLIND_ZONE[1])
        was_pedestrian = occupancy.find_pedestrians(crop_layer(obstacles, region))
        rays = occupancy.Rays(
            scan.returns, frame, scan_input.max_elevation, now - scan_input.stationary_duration
        )
        occupancy.add_hits(obstacles, hits, hit_indices, scan.returns, frame, now)
        occupancy.clear_obstacles(obstacles, hit_indices, ground, rays, limits, memory.clear_frames)
        is_occupied = obstacles.hit_count == CONFIRMING_HIT_COUNT
        if self.has_images:
            occupancy.clear_dynamic_obstacles(
                self.dynamic_obstacles, obstacles, elevation, rays, scan.wheel_level, now
            )
        update_negative_obstacles(drops, elevation, ground, limits.max_step)
        self._promote_near_cells(drops.kind, sensor_cell, POSSIBLE_DROP, NEARBY_DROP)
        update_elevation(elevation, ground, hit_indices, frame, now)
        compute_shape(elevation, frame.resolution, shape)
        update_vegetation(
            vegetation, scan.returns, located, kinds, scan_input.camera_labels, frame.resolution
        )
        update_range_semantics(semantics, ground, is_occupied, now, float(memory.ground_memory))

        is_pedestrian = occupancy.find_pedestrians(crop_layer(obstacles, region))
        is_foot = is_pedestrian & (hit_indices[region] >= 0)
        rows, columns = np.mgrid[region].astype(np.float32) + 0.5
        is_observed = coverage.test_cells(self.geometry, columns, rows)[0]
        is_empty = is_observed & (ground.span_kind[region] > 0) & ~is_occupied[region]
        is_vacated = was_pedestrian & ~is_pedestrian
        pedestrians = PedestrianObservation(is_observed, is_empty, is_foot, is_foot, is_vacated)
        self._update_pedestrians(pedestrians, region, sensor_cell, source, now)

    def _promote_near_cells(
        self, cells: Pixels, sensor_cell: tuple[int, int], suspect: int, lethal: int
    ) -> None:
        """Apply `lethal_shadow_within`. It lasts, or a planner would keep returning to the cell."""
        if radius := round(self._config.memory.lethal_shadow_within / self.geometry.resolution):
            is_near = cv2.circle(np.zeros_like(cells), sensor_cell[::-1], radius, (1,), cv2.FILLED)
            cells[is_near.view(bool) & (cells == suspect)] = lethal

    def _update_pedestrians(
        self,
        pedestrians: PedestrianObservation,
        region: Region,
        sensor_cell: tuple[int, int],
        source: int,
        now: float,
    ) -> None:
        """Record who is moving, and spread those whom no working sensor observes."""
        layer, config, geometry = self.pedestrian_reach, self._config.memory, self.geometry
        elapsed, self._last_time = now - self._last_time, max(now, self._last_time)
        cells = crop_layer(layer, region)
        update_moving_pedestrians(cells, pedestrians, geometry.resolution, config, now, elapsed)
        self._views[source] = (now, geometry, region, pedestrians.is_observed)
        layer.reached_until.fill(0)
        near_region = geometry.get_square(sensor_cell, BLIND_ZONE[1])
        if layer.moving_until[near_region].max(initial=0) <= now:
            return
        is_unobserved = np.ones(layer.reached_until.shape, np.uint8)
        for time, view_geometry, view_region, is_observed in self._views.values():
            if abs(now - time) <= self._config.sensor_timeout:
                mask = np.zeros(is_unobserved.shape, bool)
                mask[view_region] = is_observed
                shift_layer((mask,), *np.subtract(geometry.first_cell, view_geometry.first_cell))
                is_unobserved[mask] = 0
        body_radius = round(BLIND_ZONE[0] / geometry.resolution)
        cv2.circle(is_unobserved, sensor_cell[::-1], body_radius, (0,), cv2.FILLED)
        cells = crop_layer(layer, near_region)
        spread_pedestrians(cells, is_unobserved[near_region], geometry.resolution, config, now)
