"""The textured triangle meshes of a world, which the camera and the LiDAR share."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from warnav_perception.arrays import Array
from warnav_perception.simulation import ground
from warnav_perception.simulation.shapes import Solid
from warnav_perception.simulation.world import World

GROUND_MATERIAL, EARTHWORK_FACE_MATERIAL = "ground", "soil0"
TEXTURE_SIZE = 3.0  # m covered by one tile of an object's texture
HORIZON_DISTANCE = 400.0  # m


@dataclass(frozen=True)
class Mesh:
    """Triangles in the world frame, whose vertices are counterclockwise as seen from outside."""

    material: str
    """GROUND_MATERIAL, or the name of a material variant."""
    triangles: Array
    """float32, shape (N, 3, 3), in m."""
    uv: Array
    """float32, shape (N, 3, 2): the texture coordinates of each vertex."""


def build_static_meshes(world: World) -> list[Mesh]:
    """Return the meshes of the terrain, with its earthworks, and of the static objects."""
    triangles, solids = _triangulate_elevation_map(world.ground.heights), list(world.solids)
    for earthwork in world.earthworks:
        triangles, faces = earthwork.displace_terrain(triangles)
        solids.append(Solid.from_triangles(EARTHWORK_FACE_MATERIAL, faces))
    uv = (triangles[..., :2] - ground.BOUNDS_MIN) / (ground.BOUNDS_MAX - ground.BOUNDS_MIN)
    terrain_mesh = Mesh(GROUND_MATERIAL, triangles.astype(np.float32), uv.astype(np.float32))
    return [terrain_mesh, *build_object_meshes(solids)]


def build_object_meshes(solids: list[Solid]) -> list[Mesh]:
    """Merge `solids` into one mesh for each material variant."""
    triangles_by_material = defaultdict(list)
    for solid in solids:
        triangles_by_material[solid.material].append(solid.vertices[solid.faces])
    meshes = []
    for material, triangle_arrays in triangles_by_material.items():
        triangles = np.vstack(triangle_arrays)
        # Box mapping: a face's texture coordinates omit the dominant axis of its normal.
        normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
        axes = np.array([(1, 2), (0, 2), (0, 1)])[np.abs(normals).argmax(1)]
        uv = np.take_along_axis(triangles, axes[:, None], 2) / TEXTURE_SIZE
        meshes.append(Mesh(material, triangles.astype(np.float32), uv.astype(np.float32)))
    return meshes


def _triangulate_elevation_map(heights: Array) -> Array:
    """Return the (N, 3, 3) triangles of `heights`, with its edge extended to the horizon."""
    x, y = (
        np.r_[-HORIZON_DISTANCE, axis.ravel(), HORIZON_DISTANCE]
        for axis in ground.compute_raster_axes(ground.HEIGHT_RESOLUTION)
    )
    vertices = np.dstack([*np.meshgrid(x, y), np.pad(heights, 1, mode="edge")]).reshape(-1, 3)
    # Each quad has two vertices in its lower row and two in its upper row.
    lower = (np.arange(len(y) - 1)[:, None] * len(x) + np.arange(len(x) - 1)).ravel()
    upper = lower + len(x)
    faces = np.column_stack([lower, lower + 1, upper, lower + 1, upper + 1, upper])
    triangles: Array = vertices[faces.reshape(-1, 3)]
    return triangles
