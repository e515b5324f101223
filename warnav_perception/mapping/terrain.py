"""A snapshot of the map's geometric and semantic layers, for display and for other planners."""

from dataclasses import dataclass

import numpy as np

from warnav_perception.arrays import Array, Pixels
from warnav_perception.labels import l5
from warnav_perception.mapping.grid import GridGeometry
from warnav_perception.mapping.layers.camera_semantics import CONTACT
from warnav_perception.mapping.terrain_map import TerrainMap
from warnav_perception.messages import Header
from warnav_perception.settings import MemoryConfig
from warnav_perception.tuning import CONFIRMING_HIT_COUNT

LAYER_NAMES = ("elevation", "variance", "slope", "step", "roughness", "class")


@dataclass(frozen=True)
class Terrain:
    header: Header
    geometry: GridGeometry
    layers: dict[str, Array]
    """For each of LAYER_NAMES, a float32 grid like a costmap's, with NaN where it is unknown.

    They are the ground's z in the fixed frame (m), its variance (m^2), the slope (degrees), the
    step (m), the roughness (m), and the L5 class id. Only a LiDAR or depth gives the first five.
    """


def extract_terrain(
    terrain: TerrainMap, header: Header, config: MemoryConfig, now: float
) -> Terrain:
    shape = (terrain.geometry.grid_size,) * 2
    layers = {name: np.full(shape, np.nan, np.float32) for name in LAYER_NAMES}
    if terrain.range_layers:
        elevation, (gradient, step, roughness) = terrain.range_layers[:2]
        slope = np.degrees(np.arctan(gradient))
        measured = (elevation.height, elevation.variance, slope, step, roughness)
        for name, values in zip(LAYER_NAMES, measured, strict=False):
            np.copyto(layers[name], values, where=elevation.state > 0)
    labels = _combine_labels(terrain, config, now)
    np.copyto(layers["class"], labels, where=labels != l5.IGNORE)
    return Terrain(header, terrain.geometry, layers)


def _combine_labels(terrain: TerrainMap, config: MemoryConfig, now: float) -> Pixels:
    """Return each cell's L5 id or IGNORE: dynamic obstacles over static ones, over the ground."""
    camera, dynamic = terrain.camera_semantics, terrain.dynamic_obstacles
    labels = np.where(camera.ground_until > now, camera.ground_label, np.uint8(l5.IGNORE))
    if layers := terrain.range_layers:
        semantics, obstacles = layers.semantics, layers.occupancy
        votes = (semantics.background_votes, semantics.road_votes, semantics.drivable_votes)
        np.copyto(labels, np.argmax(votes, 0).astype(np.uint8), where=semantics.ground_until > now)
    labels[camera.hazard == CONTACT] = l5.BACKGROUND
    if layers:
        obstacle_labels = obstacles.label * (obstacles.dynamic_vote > 0)
        lifetimes = np.array([np.inf, 0, 0, config.pedestrian_memory, config.vehicle_memory])
        is_present = obstacles.hit_count == CONFIRMING_HIT_COUNT
        is_present &= now - obstacles.time < lifetimes[obstacle_labels]
        np.copyto(labels, obstacle_labels, where=is_present)
    np.copyto(labels, dynamic.label, where=dynamic.until > now)
    return labels
