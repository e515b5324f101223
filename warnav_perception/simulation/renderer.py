"""Rendering a world: lit camera views with Mitsuba, and masks and LiDAR beams by ray casting."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from warnav_perception.arrays import Array, Pixels, Pose
from warnav_perception.errors import DependencyError
from warnav_perception.geometry.camera_model import Camera
from warnav_perception.labels import l5
from warnav_perception.output_redirection import suppress_standard_error
from warnav_perception.simulation import ground
from warnav_perception.simulation.meshes import (
    GROUND_MATERIAL,
    HORIZON_DISTANCE,
    Mesh,
    build_object_meshes,
    build_static_meshes,
)
from warnav_perception.simulation.noise import generate_texture, sample_texture
from warnav_perception.simulation.objects import (
    BASE_MATERIALS,
    FEATURE_MATERIALS,
    GRASS_NIR_GAIN,
    MATERIAL_VARIANT_COUNT,
    MATERIALS,
    Material,
    get_material,
)
from warnav_perception.simulation.ray_casting import RayCaster, RayHits
from warnav_perception.simulation.world import World

with suppress_standard_error():  # Mitsuba warns about an old LLVM, which is not used here
    try:
        import mitsuba as mi
    except ModuleNotFoundError as error:
        raise DependencyError(
            "Simulation needs Mitsuba, which a vehicle install leaves out. Install this package's "
            "[simulation] extra, with pip or with tools/install_libraries.py."
        ) from error

mi.set_variant("scalar_rgb")  # only scalar variants need neither LLVM nor a GPU

# Every surface emits its albedo, with its material id times this stride added to the red channel,
# so one render of the emission gives both. Mitsuba's own albedo and shape outputs take twenty
# times as long. The ground's material id is 0, and those of MATERIALS start at 1.
MATERIAL_ID_STRIDE = 1
NO_MATERIAL = (
    -1
)  # the id of the sky and of back faces, which indexes the last entry of these tables
MATERIAL_CLASSES = np.array(
    [l5.BACKGROUND, *(material.class_id for material in MATERIALS.values()), l5.BACKGROUND],
    np.uint8,
)
MATERIAL_NIR_GAINS = np.array(
    [1, *(material.nir_gain for material in MATERIALS.values()), 1], np.float32
)
NEAR_PLANE = 0.01  # m
# The pose of Mitsuba's camera frame, which has x left and y up, in the ROS optical frame.
MITSUBA_IN_OPTICAL = np.diag([-1.0, -1, 1, 1])


@dataclass(frozen=True)
class RenderedView:
    """Per-pixel render outputs, before weather and camera effects are applied."""

    labels: Pixels
    """Shape (height, width): L5 ids."""
    depth: Array
    """Shape (height, width): m along the optical axis, and infinite for the sky."""
    albedo: Array
    """Shape (height, width, 3): linear RGB."""
    direct_light: Array
    """Shape (height, width, 3): reflected sunlight in linear RGB."""
    nir_gain: Array
    """Shape (height, width): the ratio of NIR reflectance to visible reflectance."""


class Renderer:
    """The scene of a world. The textures and the sun's direction follow from its seed."""

    def __init__(self, world: World) -> None:
        self.world = world
        rng = np.random.default_rng([world.seed, 2])
        textures = {GROUND_MATERIAL: world.ground.generate_albedo(rng)}
        textures |= _generate_object_textures(BASE_MATERIALS, rng)
        sun_azimuth, sun_slope = rng.uniform(0, 2 * np.pi), rng.uniform(0.4, 2.5)
        direction = [np.cos(sun_azimuth), np.sin(sun_azimuth), -sun_slope]
        self._sun = {"type": "directional", "direction": direction, "irradiance": np.pi}
        textures |= _generate_object_textures(FEATURE_MATERIALS, rng)
        self._albedos = {name: texture.clip(0.002, 0.95) for name, texture in textures.items()}
        self._materials = {
            name: _load_material(name, albedo) for name, albedo in self._albedos.items()
        }
        self._static_group = _MeshGroup(build_static_meshes(world), self._materials)
        self.update_scene()

    def update_scene(self) -> None:
        """Move the pedestrians' meshes to their current positions."""
        pedestrian_meshes = build_object_meshes(self.world.build_pedestrian_solids())
        self._groups = [self._static_group]
        if pedestrian_meshes:
            self._groups.append(_MeshGroup(pedestrian_meshes, self._materials))
        self._scene: Any = None  # Mitsuba's scene is slow to build, so only `render_view` does

    def render_view(self, camera: Camera, pose: Pose) -> RenderedView:
        """Cast one ray through each pixel center, with the optical frame at `pose` in the world."""
        if self._scene is None:
            shapes = {name: shape for group in self._groups for name, shape in group.shapes.items()}
            self._scene = _load_plugin(
                {"type": "scene", "sun": self._sun, **shapes}, optimize=False
            )
        (width, height), focal_length = camera.size, camera.focal_length[0]
        sensor = {
            "type": "perspective",
            "fov": float(np.degrees(2 * np.arctan(width / 2 / focal_length))),
            "near_clip": NEAR_PLANE,
            "to_world": mi.ScalarTransform4f((pose @ MITSUBA_IN_OPTICAL).tolist()),
            "film": {
                "type": "hdrfilm",
                "width": width,
                "height": height,
                "rfilter": {"type": "box"},
            },
            "sampler": {"type": "stratified", "jitter": False, "sample_count": 1},
        }

        def render_pass(**integrator: Any) -> Array:
            plugins = {"sensor": _load_plugin(sensor), "integrator": _load_plugin(integrator)}
            return np.array(mi.render(self._scene, **plugins))

        distance = render_pass(type="depth")[..., 0]
        emission = render_pass(type="path", max_depth=1)
        rows, columns = np.mgrid[:height, :width].astype(np.float32)
        x = (columns - camera.principal_point[0]) / focal_length
        y = (rows - camera.principal_point[1]) / focal_length
        # Mitsuba measures the distance along each ray from the near plane.
        depth = np.where(distance > 0, distance / np.sqrt(1 + x * x + y * y) + NEAR_PLANE, np.inf)
        z = depth.clip(0, HORIZON_DISTANCE)
        hit_positions = np.dstack([x * z, y * z, z]) @ pose[:2, :3].T + pose[:2, 3]
        material_ids = (emission[..., 0] // MATERIAL_ID_STRIDE).astype(int)
        material_ids[(emission[..., 0] == 0) | np.isinf(depth)] = NO_MATERIAL
        labels, nir_gain = self._classify_hits(material_ids, hit_positions)
        direct_light = render_pass(type="direct", bsdf_samples=0) - emission
        emission[..., 0] %= MATERIAL_ID_STRIDE  # removing the material id leaves the albedo
        return RenderedView(labels, depth.astype(np.float32), emission, direct_light, nir_gain)

    def render_mask(self, camera: Camera, pose: Pose) -> Pixels:
        """Return the `labels` of `render_view`, several times faster."""
        width, height = camera.size
        x = (np.arange(width) - camera.principal_point[0]) / camera.focal_length[0]
        y = (np.arange(height)[:, None] - camera.principal_point[1]) / camera.focal_length[0]
        rays = np.stack(np.broadcast_arrays(x, y, 1.0), -1).reshape(-1, 3) @ pose[:3, :3].T
        labels = self._cast_rays(pose[:3, 3], rays, 2 * HORIZON_DISTANCE)[1]
        return labels.reshape(height, width)

    def cast_beams(
        self, origins: Array, directions: Array, max_range: float
    ) -> tuple[Array, Array, Pixels]:
        """Cast `directions`, (N, 3) unit vectors, from `origins`, (N, 3) or (3,), in the world.

        Returns each beam's range (m; infinite for a miss), intensity (0 to 1) and L5 id.
        """
        group_hits, labels, nir_gain = self._cast_rays(origins, directions, max_range)
        red_albedo = np.zeros(len(directions), np.float32)
        for group, hits in zip(self._groups, group_hits, strict=True):
            for material, indices, uv in group.interpolate_uv(hits):
                red_channel = self._albedos[material][..., 0]
                texels = sample_texture(red_channel, uv, _get_wrap_mode(material))
                red_albedo[indices] = texels * hits.is_front_face[indices]
        distances = group_hits[-1].distances
        ranges = np.where(distances < max_range, distances, np.inf)
        return ranges, np.clip(red_albedo * nir_gain, 0, 1), labels

    def _cast_rays(
        self, origins: Array, directions: Array, max_distance: float
    ) -> tuple[list[RayHits], Pixels, Array]:
        """Return the hits in each group, and the L5 id and NIR gain of each ray's nearest hit.

        A group's hits are nearer than those of the groups before it.
        """
        distances, group_hits = np.full(len(directions), max_distance), []
        material_ids = np.full(len(directions), NO_MATERIAL)
        for group in self._groups:
            group_hits.append(hits := group.ray_caster.cast_rays(origins, directions, distances))
            distances, indices = hits.distances, np.flatnonzero(hits.triangle_indices >= 0)
            hit_ids = group.material_ids[hits.triangle_indices[indices]]
            material_ids[indices] = np.where(hits.is_front_face[indices], hit_ids, NO_MATERIAL)
        hit_positions = origins[..., :2] + directions[:, :2] * distances[:, None]
        return group_hits, *self._classify_hits(material_ids, hit_positions)

    def _classify_hits(self, material_ids: Array, hit_positions: Array) -> tuple[Pixels, Array]:
        """Return each hit's L5 id and NIR gain, from its material id and its world x and y."""
        labels, nir_gains = MATERIAL_CLASSES[material_ids], MATERIAL_NIR_GAINS[material_ids]
        is_ground = material_ids == 0
        ground_points = hit_positions[is_ground]
        surfaces = ground.sample_raster(self.world.ground.surfaces, ground_points)
        ground_labels = ground.SURFACE_TO_L5[surfaces]
        for earthwork in self.world.earthworks:
            ground_labels[earthwork.contains_points(ground_points)] = l5.BACKGROUND
        labels[is_ground] = ground_labels
        nir_gains[is_ground] = np.where(surfaces == ground.GRASS, GRASS_NIR_GAIN, 1)
        return labels, nir_gains


class _MeshGroup:
    """Meshes that change together, with a BVH and Mitsuba shapes that are built on first use.

    `materials` has the result of `_load_material` for each material name.
    """

    def __init__(self, meshes: list[Mesh], materials: dict[str, tuple[Any, Any]]) -> None:
        self._meshes, self._materials = meshes, materials
        triangle_counts = [len(mesh.triangles) for mesh in meshes]
        self._mesh_indices = np.arange(len(meshes)).repeat(triangle_counts)
        self._uv = np.vstack([mesh.uv for mesh in meshes]).transpose(1, 2, 0).copy()
        mesh_material_ids = [_get_material_id(mesh.material) for mesh in meshes]
        self.material_ids = np.repeat(mesh_material_ids, triangle_counts)  # of each triangle

    @cached_property
    def ray_caster(self) -> RayCaster:
        return RayCaster(np.vstack([mesh.triangles for mesh in self._meshes]))

    @cached_property
    def shapes(self) -> dict[str, Any]:
        return {
            mesh.material: _load_shape(mesh, *self._materials[mesh.material])
            for mesh in self._meshes
        }

    def interpolate_uv(self, hits: RayHits) -> Iterator[tuple[str, Array, Array]]:
        """Yield each mesh's material, the indices of the rays that hit it, and their (N, 2) uv."""
        indices = np.flatnonzero(hits.triangle_indices >= 0)
        triangle_indices, weights = hits.triangle_indices[indices], hits.weights.take(indices, 0)
        first, second, third = self._uv.take(triangle_indices, 2)
        uv = first + weights[:, 0] * (second - first) + weights[:, 1] * (third - first)
        mesh_indices = self._mesh_indices[triangle_indices]
        for mesh_index in np.flatnonzero(np.bincount(mesh_indices)):
            selection = np.flatnonzero(mesh_indices == mesh_index)
            yield self._meshes[mesh_index].material, indices[selection], uv.take(selection, 1).T


def _generate_object_textures(
    materials: dict[str, Material], rng: np.random.Generator
) -> dict[str, Array]:
    """Return a texture for each variant of `materials`, keyed by the variant's name."""
    return {
        f"{name}{variant}": generate_texture(
            rng, (96, 96), material.sample_color(rng), material.contrast
        )
        for name, material in materials.items()
        for variant in range(MATERIAL_VARIANT_COUNT)
    }


def _get_material_id(name: str) -> int:
    return 0 if name == GROUND_MATERIAL else 1 + list(MATERIALS.values()).index(get_material(name))


def _get_wrap_mode(material_name: str) -> str:
    return "clamp" if material_name == GROUND_MATERIAL else "mirror"


def _load_plugin(description: dict[str, Any], optimize: bool = True) -> Any:
    """Instantiate a Mitsuba plugin serially: the parallel loader of 3.10 deadlocks at random."""
    return mi.load_dict(description, parallel=False, optimize=optimize)


def _load_shape(mesh: Mesh, bsdf: Any, emission: Any) -> Any:
    properties = mi.Properties()
    properties["bsdf"] = bsdf
    # With a sampling weight of 0, the emission does not illuminate other surfaces.
    properties["emitter"] = _load_plugin(
        {"type": "area", "radiance": emission, "sampling_weight": 0.0}
    )
    properties["face_normals"] = True
    shape = mi.Mesh(properties)
    shape.from_fields(
        faces=np.arange(3 * len(mesh.triangles), dtype=np.uint32).reshape(-1, 3),
        positions=mesh.triangles.reshape(-1, 3),
        texcoords=mesh.uv.reshape(-1, 2),
    )
    return shape


def _load_material(name: str, albedo: Array) -> tuple[Any, Any]:
    """Return Mitsuba's diffuse BSDF for `albedo`, and an emission that encodes the material id."""

    def load_bitmap(values: Array) -> Any:
        bitmap = mi.Bitmap(values.astype(np.float32))
        return _load_plugin(
            {"type": "bitmap", "bitmap": bitmap, "raw": True, "wrap_mode": _get_wrap_mode(name)}
        )

    emission = albedo + np.array([MATERIAL_ID_STRIDE * _get_material_id(name), 0, 0], np.float32)
    bsdf = _load_plugin({"type": "diffuse", "reflectance": load_bitmap(albedo)})
    return bsdf, load_bitmap(emission)
