"""Convex triangle-mesh primitives, from which all scene objects are built. Lengths are in m."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from warnav_perception.arrays import Array, Pose
from warnav_perception.geometry.transforms import make_pose, transform_points


@dataclass(frozen=True)
class Solid:
    """A triangle mesh. That of an obstacle is convex, as its footprint is a convex hull."""

    material: str
    """The name of a material variant, such as "wall2"."""
    vertices: Array
    """Shape (vertices, 3)."""
    faces: Array
    """Shape (triangles, 3): indices into `vertices`."""

    @classmethod
    def from_triangles(cls, material: str, triangles: Array) -> "Solid":
        """Return the mesh of `triangles` (N, 3, 3), in which no vertex is shared."""
        return cls(material, triangles.reshape(-1, 3), np.arange(3 * len(triangles)).reshape(-1, 3))

    def apply_pose(self, pose: Pose) -> "Solid":
        """Return a copy whose vertices are transformed by `pose`."""
        return replace(self, vertices=transform_points(self.vertices, pose))


def make_axis_pose(position: ArrayLike, axis: str, angle: float) -> Pose:
    """Return the pose at `position` that is rotated by `angle` (rad) about "x", "y" or "z"."""
    return make_pose(
        position, (*np.eye(3)["xyz".index(axis)] * np.sin(angle / 2), np.cos(angle / 2))
    )


def revolve_profile(
    material: str, profile: list[tuple[float, float]], segment_count: int, size: ArrayLike
) -> Solid:
    """Revolve `profile` about the z axis in `segment_count` steps, and cap both ends.

    `profile` lists the (radius, height) of each ring, relative to the x, y and z extents in `size`.
    """
    radii, heights = np.transpose([(0, profile[0][1]), *profile, (0, profile[-1][1])])
    angles = (np.arange(segment_count) + 0.5) * 2 * np.pi / segment_count
    unit_ring = np.array([np.cos(angles), np.sin(angles)]) / (2 * np.cos(np.pi / segment_count))
    rings = [
        np.column_stack([*radius * unit_ring, np.full(segment_count, height)])
        for radius, height in zip(radii, heights, strict=True)
    ]
    # The four vertex indices of each quad between two consecutive rings.
    lower = np.arange((len(rings) - 1) * segment_count)
    lower_next = lower - lower % segment_count + (lower + 1) % segment_count
    upper, upper_next = lower + segment_count, lower_next + segment_count
    faces = np.column_stack([lower, lower_next, upper_next, lower, upper_next, upper])
    return Solid(material, np.vstack(rings) * size, faces.reshape(-1, 3))


def build_box(
    material: str, size: ArrayLike, position: ArrayLike = (0, 0, 0), taper: float = 1.0
) -> Solid:
    """Return a box whose base is centered at `position`, and whose top is scaled by `taper`."""
    return revolve_profile(material, [(1, 0), (taper, 1)], 4, size).apply_pose(make_pose(position))


def build_cylinder(
    material: str, size: ArrayLike, position: ArrayLike = (0, 0, 0), taper: float = 1.0
) -> Solid:
    """Return a vertical ten-sided cylinder. The parameters are those of `build_box`."""
    return revolve_profile(material, [(1, 0), (taper, 1)], 10, size).apply_pose(make_pose(position))


def build_ellipsoid(
    material: str,
    size: ArrayLike,
    position: ArrayLike,
    rng: np.random.Generator,
    roughness: float = 0.08,
) -> Solid:
    """Return an irregular ellipsoid whose base is centered at `position`.

    `roughness` is the standard deviation of the vertex jitter, as a fraction of `size`.
    """
    polar_angles = np.linspace(0.5, np.pi - 0.5, 5)
    profile = [(np.sin(angle), (1 - np.cos(angle)) / 2) for angle in polar_angles]
    sphere = revolve_profile(material, profile, 8, (1, 1, 1))
    jitter = rng.normal(0, roughness, sphere.vertices.shape)
    jitter[:8], jitter[-8:] = jitter[0], jitter[-1]  # each pole is eight coincident vertices
    vertices = (sphere.vertices + jitter) * np.asarray(size) + np.asarray(position)
    return replace(sphere, vertices=vertices)
