"""Platforms, drops and trenches: regions of the terrain that are displaced vertically."""

from dataclasses import dataclass, field

import numpy as np

from warnav_perception.arrays import Array

BOUNDARY_TOLERANCE = 1e-6  # m; a vertex this near to a side of the outline is on it


@dataclass(frozen=True)
class Earthwork:
    """A rectangle of terrain that is raised or lowered, with vertical faces. Lengths are in m."""

    name: str
    """One of platform, drop and trench."""
    size: Array
    """The length along `yaw`, and the width."""
    yaw: float
    """In rad."""
    height_offset: float
    """Positive for a platform, and negative for a drop or a trench."""
    center: Array = field(default_factory=lambda: np.zeros(2))

    def compute_outline(self, margin: float = 0.0) -> Array:
        """Return the (4, 2) corners of the rectangle, with each side moved out by `margin`."""
        signs = np.array([(1, 1), (-1, 1), (-1, -1), (1, -1)])
        corners: Array = self.center + signs * (self.size / 2 + margin) @ self._get_axes()
        return corners

    def compute_side_distances(self, points: Array) -> Array:
        """Return the (..., 4) signed distances of `points` from the sides; negative is inside."""
        local_points = (points[..., :2] - self.center) @ self._get_axes().T
        return np.concatenate([local_points - self.size / 2, -local_points - self.size / 2], -1)

    def contains_points(self, points: Array) -> Array:
        """Return whether the x and y of each of `points` (..., 2 or 3) are in the rectangle."""
        local_points = np.abs((points[..., :2] - self.center) @ self._get_axes().T)
        half_length, half_width = self.size / 2
        is_inside: Array = (local_points[..., 0] < half_length) & (
            local_points[..., 1] < half_width
        )
        return is_inside

    def displace_terrain(self, triangles: Array) -> tuple[Array, Array]:
        """Cut the terrain's `triangles` (N, 3, 3) along the outline, and displace the interior.

        Returns the new terrain triangles, and those of the vertical faces that close the cut.
        """
        distances = self.compute_side_distances(triangles)
        is_outside, is_inside = (distances > 0).all(1).any(1), (distances < 0).all((1, 2))
        offset = np.array([0, 0, self.height_offset])
        terrain, faces = [triangles[is_outside], triangles[is_inside] + offset], []
        for polygon in triangles[~is_outside & ~is_inside]:
            for side in range(4):
                side_distances = self.compute_side_distances(polygon)[:, side]
                terrain.append(_triangulate_polygon(_clip_polygon(polygon, -side_distances)))
                polygon = _clip_polygon(polygon, side_distances)
            terrain.append(_triangulate_polygon(polygon + offset))
            is_on_side = np.abs(self.compute_side_distances(polygon)) < BOUNDARY_TOLERANCE
            for index in np.flatnonzero((is_on_side & np.roll(is_on_side, 1, 0)).any(1)):
                # This vertex order makes the face point to the lower side, for either sign.
                start, end = polygon[index - 1], polygon[index]
                quad = np.array([start, end, end + offset, start + offset])
                faces.append(_triangulate_polygon(quad))
        return np.vstack(terrain), np.vstack(faces)

    def _get_axes(self) -> Array:
        """Return the unit vectors along the length and the width, as rows."""
        cosine, sine = np.cos(self.yaw), np.sin(self.yaw)
        return np.array([(cosine, sine), (-sine, cosine)])


def sample_platform(rng: np.random.Generator) -> Earthwork:
    return Earthwork("platform", rng.uniform(2, 6, 2), rng.uniform(0, np.pi), rng.uniform(0.3, 1))


def sample_drop(rng: np.random.Generator) -> Earthwork:
    depth = 0.5 * 8 ** rng.random()  # log-uniform from 0.5 to 4 m
    return Earthwork("drop", rng.uniform(3, 7, 2), rng.uniform(0, np.pi), -depth)


def sample_trench(rng: np.random.Generator) -> Earthwork:
    return Earthwork(
        "trench", rng.uniform((3, 0.5), (9, 1)), rng.uniform(0, np.pi), -rng.uniform(0.6, 1.5)
    )


def _clip_polygon(polygon: Array, distances: Array) -> Array:
    """Return the part of a convex `polygon` where its vertices' `distances` interpolate to <= 0."""
    vertices = []
    for index, distance in enumerate(distances):
        if distance * distances[index - 1] < 0:
            fraction = distance / (distance - distances[index - 1])
            vertices.append(polygon[index] + fraction * (polygon[index - 1] - polygon[index]))
        if distance <= 0:
            vertices.append(polygon[index])
    return np.reshape(vertices, (-1, 3))


def _triangulate_polygon(polygon: Array) -> Array:
    """Return the triangle fan of a convex `polygon`, which is empty for under three vertices."""
    fan = [polygon[[0, index - 1, index]] for index in range(2, len(polygon))]
    return np.reshape(fan, (-1, 3, 3))
