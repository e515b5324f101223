"""Batched ray casting against triangles, with a bounding volume hierarchy (BVH)."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from warnav_perception.arrays import Array
from warnav_perception.kernels import compile_kernel

MAX_LEAF_SIZE = 2  # triangles
BIN_COUNT = 16  # per axis; a node is split at a boundary between two bins
MAX_TREE_DEPTH = 60  # a node at this depth is a leaf of any size, which bounds the traversal stack
EDGE_TOLERANCE = 1e-9  # barycentric; prevents a ray from passing between two adjacent triangles
BOUNDS_PADDING = 1e-6  # m; prevents rounding errors from culling a triangle
MIN_DETERMINANT = 1e-12  # m²; below this, a triangle is degenerate or parallel to the ray

Vector: TypeAlias = tuple[float, float, float]


@dataclass(frozen=True)
class RayHits:
    """The nearest intersection of each of N rays."""

    distances: Array
    """Shape (N,): in multiples of the direction's length, and `max_distances` for a miss."""
    triangle_indices: Array
    """Shape (N,): -1 for a miss."""
    weights: Array
    """Shape (N, 2): the barycentric weights of the triangle's second and third vertex."""
    is_front_face: Array
    """Shape (N,): whether the vertices are counterclockwise as seen along the ray."""


class RayCaster:
    """A BVH over `triangles`, of shape (triangle count, 3 vertices, 3 coordinates)."""

    def __init__(self, triangles: Array) -> None:
        triangles = triangles.astype(np.float64)
        boxes = np.hstack([triangles.min(1) - BOUNDS_PADDING, triangles.max(1) + BOUNDS_PADDING])
        self._bounds, self._links, self._order = _build_tree(boxes)
        # In leaf order: each triangle's first vertex, and the two edges that start there.
        self._triangles = triangles[self._order]
        self._triangles[:, 1:] -= self._triangles[:, :1]

    def cast_rays(self, origins: Array, directions: Array, max_distances: Array | float) -> RayHits:
        """Intersect the rays of `directions` (N, 3) from `origins`, of shape (N, 3) or (3,)."""
        ray_count = len(directions)
        hits = RayHits(
            np.full(ray_count, max_distances, np.float64),
            np.full(ray_count, -1, np.int64),
            np.zeros((ray_count, 2)),
            np.zeros(ray_count, bool),
        )
        if len(self._order):
            rays = np.empty((ray_count, 6))
            rays[:, :3], rays[:, 3:] = origins, directions
            tree = (self._bounds, self._links, self._triangles, self._order)
            outputs = (hits.distances, hits.triangle_indices, hits.weights, hits.is_front_face)
            _trace_rays(*tree, rays, *outputs)
        return hits


@compile_kernel
def _build_tree(boxes: Array) -> tuple[Array, Array, Array]:
    """Build the BVH of the triangles' `boxes`, each a minimum x, y, z and a maximum x, y, z.

    Returns each node's box, its links, and the triangle indices in leaf order. The links of a leaf
    are its start in that order and its triangle count. Those of an inner node are the index of the
    first of two consecutive children, and 0.
    """
    triangle_count = len(boxes)
    order = np.arange(triangle_count)
    bounds = np.zeros((2 * triangle_count + 1, 6))
    links = np.zeros((2 * triangle_count + 1, 2), np.int32)
    pending, node_count = [(0, 0, triangle_count, 0)], 1
    while pending:
        node, start, end, depth = pending.pop()
        _clear_box(bounds, node)
        for index in range(start, end):
            _extend_box(bounds, node, boxes, order[index])
        middle = start
        if end - start > MAX_LEAF_SIZE and depth < MAX_TREE_DEPTH:
            axis, position = _find_split(boxes, order[start:end])
            for index in range(start, end):
                if boxes[order[index], axis] + boxes[order[index], axis + 3] < 2 * position:
                    order[index], order[middle] = order[middle], order[index]
                    middle += 1
        if start < middle < end:
            links[node, 0] = node_count
            pending.append((node_count, start, middle, depth + 1))
            pending.append((node_count + 1, middle, end, depth + 1))
            node_count += 2
        else:
            links[node, 0], links[node, 1] = start, end - start
    return bounds[:node_count], links[:node_count], order


@compile_kernel
def _find_split(boxes: Array, indices: Array) -> tuple[int, float]:
    """Return the axis and position that minimize the surface area heuristic of `boxes[indices]`."""
    best_cost, best_axis, best_position = np.inf, 0, 0.0
    bins = np.zeros((BIN_COUNT + 1, 6))  # the last box accumulates the others
    counts, costs = np.zeros(BIN_COUNT), np.zeros(BIN_COUNT)
    for axis in range(3):
        minimum, maximum = np.inf, -np.inf
        for index in indices:
            center = (boxes[index, axis] + boxes[index, axis + 3]) / 2
            minimum, maximum = min(minimum, center), max(maximum, center)
        bin_width = (maximum - minimum + BOUNDS_PADDING) / BIN_COUNT
        for bin_index in range(BIN_COUNT):
            _clear_box(bins, bin_index)
            counts[bin_index] = costs[bin_index] = 0
        for index in indices:
            bin_index = int(
                ((boxes[index, axis] + boxes[index, axis + 3]) / 2 - minimum) / bin_width
            )
            _extend_box(bins, bin_index, boxes, index)
            counts[bin_index] += 1
        # costs[i] is for the split below bin i: the sum of area times count over both sides.
        for is_lower_side in (True, False):
            _clear_box(bins, BIN_COUNT)
            count = 0.0
            for step in range(BIN_COUNT - 1):
                bin_index = step if is_lower_side else BIN_COUNT - 1 - step
                _extend_box(bins, BIN_COUNT, bins, bin_index)
                count += counts[bin_index]
                x = bins[BIN_COUNT, 3] - bins[BIN_COUNT, 0]
                y = bins[BIN_COUNT, 4] - bins[BIN_COUNT, 1]
                z = bins[BIN_COUNT, 5] - bins[BIN_COUNT, 2]
                costs[bin_index + is_lower_side] += (
                    count * (x * y + y * z + z * x) if count else np.inf
                )
        for bin_index in range(1, BIN_COUNT):
            if costs[bin_index] < best_cost:
                best_cost, best_axis = costs[bin_index], axis
                best_position = minimum + bin_index * bin_width
    return best_axis, best_position


@compile_kernel
def _clear_box(boxes: Array, index: int) -> None:
    for axis in range(3):
        boxes[index, axis], boxes[index, axis + 3] = np.inf, -np.inf


@compile_kernel
def _extend_box(boxes: Array, index: int, other_boxes: Array, other_index: int) -> None:
    """Extend `boxes[index]` to contain `other_boxes[other_index]`."""
    for axis in range(3):
        boxes[index, axis] = min(boxes[index, axis], other_boxes[other_index, axis])
        boxes[index, axis + 3] = max(boxes[index, axis + 3], other_boxes[other_index, axis + 3])


@compile_kernel
def _trace_rays(
    bounds: Array,
    links: Array,
    triangles: Array,
    order: Array,
    rays: Array,
    distances: Array,
    triangle_indices: Array,
    weights: Array,
    is_front_face: Array,
) -> None:
    """Write each hit that is nearer than `distances` to the last four arrays; see RayHits."""
    node_stack = np.zeros(MAX_TREE_DEPTH + 2, np.int32)
    entry_stack = np.zeros(MAX_TREE_DEPTH + 2)
    for ray in range(len(rays)):
        origin = (rays[ray, 0], rays[ray, 1], rays[ray, 2])
        direction = (rays[ray, 3], rays[ray, 4], rays[ray, 5])
        # The offset keeps a zero component finite, and is below the precision of any other.
        inverse = (
            1 / (direction[0] + 1e-30),
            1 / (direction[1] + 1e-30),
            1 / (direction[2] + 1e-30),
        )
        node_stack[0], entry_stack[0] = 0, _intersect_box(bounds, 0, origin, inverse)
        stack_size, nearest = 1, distances[ray]
        while stack_size:
            stack_size -= 1
            node, entry = node_stack[stack_size], entry_stack[stack_size]
            while entry < nearest and not links[node, 1]:  # descend to the nearer child
                node, far_node = links[node, 0], links[node, 0] + 1
                entry = _intersect_box(bounds, node, origin, inverse)
                far_entry = _intersect_box(bounds, far_node, origin, inverse)
                if far_entry < entry:
                    node, far_node, entry, far_entry = far_node, node, far_entry, entry
                if far_entry < nearest:
                    node_stack[stack_size], entry_stack[stack_size] = far_node, far_entry
                    stack_size += 1
            if entry >= nearest:
                continue
            for index in range(links[node, 0], links[node, 0] + links[node, 1]):
                distance, u, v, determinant = _intersect_plane(triangles, index, origin, direction)
                if 0 < distance < nearest and min(u, v, 1 - u - v) > -EDGE_TOLERANCE:
                    nearest, triangle_indices[ray] = distance, order[index]
                    weights[ray, 0], weights[ray, 1], is_front_face[ray] = u, v, determinant > 0
        distances[ray] = nearest


@compile_kernel
def _intersect_box(bounds: Array, node: int, origin: Vector, inverse_direction: Vector) -> float:
    """Return the distance at which the ray enters the node's box, or infinity for a miss."""
    entry, departure = 0.0, np.inf
    for axis in range(3):
        first = (bounds[node, axis] - origin[axis]) * inverse_direction[axis]
        second = (bounds[node, axis + 3] - origin[axis]) * inverse_direction[axis]
        entry, departure = max(entry, min(first, second)), min(departure, max(first, second))
    return entry if entry <= departure else np.inf


@compile_kernel
def _intersect_plane(
    triangles: Array, index: int, origin: Vector, direction: Vector
) -> tuple[float, float, float, float]:
    """Return the Möller-Trumbore distance, barycentric u and v, and determinant of a triangle.

    The distance is infinite if the triangle is degenerate or parallel to the ray.
    """
    first_edge = (triangles[index, 1, 0], triangles[index, 1, 1], triangles[index, 1, 2])
    second_edge = (triangles[index, 2, 0], triangles[index, 2, 1], triangles[index, 2, 2])
    offset = (
        origin[0] - triangles[index, 0, 0],
        origin[1] - triangles[index, 0, 1],
        origin[2] - triangles[index, 0, 2],
    )
    p, q = _cross(direction, second_edge), _cross(offset, first_edge)
    determinant = _dot(first_edge, p)
    if abs(determinant) < MIN_DETERMINANT:
        return np.inf, 0.0, 0.0, 0.0
    scale = 1 / determinant
    distance = _dot(second_edge, q) * scale
    return distance, _dot(offset, p) * scale, _dot(direction, q) * scale, determinant


@compile_kernel
def _cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@compile_kernel
def _dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
