"""Procedural scene objects and their materials.

Each object is built at the origin, with x along its length and z up. Lengths are in m.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from warnav_perception.arrays import Array
from warnav_perception.labels import l5
from warnav_perception.simulation.shapes import (
    Solid,
    build_box,
    build_cylinder,
    build_ellipsoid,
    make_axis_pose,
)

MATERIAL_VARIANT_COUNT = 3  # colors of each material in a scene
BURIAL_DEPTH = 0.3  # m that a static object extends below ground, so it does not float on a slope
GRASS_NIR_GAIN = 3.5
BLADE_RADIUS = 0.012  # m from the center of a grass blade's base to its corners

Rng = np.random.Generator
ColorSampler = Callable[[Rng], Array]  # returns a random linear RGB albedo


@dataclass(frozen=True)
class Material:
    """The L5 class and the appearance of a surface."""

    class_id: int
    sample_color: ColorSampler
    contrast: float
    nir_gain: float = 1.0
    """The ratio of NIR reflectance to visible reflectance."""


def _make_color_sampler(dark: tuple[float, ...], light: tuple[float, ...]) -> ColorSampler:
    """Return a sampler of colors between `dark` and `light`, with 10% jitter in each channel."""
    return lambda rng: (dark + np.subtract(light, dark) * rng.random()) * rng.uniform(0.9, 1.1, 3)


def _sample_any_color(rng: Rng) -> Array:
    """Return a color of random brightness that is either of any hue or nearly gray."""
    return rng.uniform(0.03, 0.6) * rng.uniform(rng.choice([0.1, 0.85]), 1, 3)


BLACK_SAMPLER = _make_color_sampler((0.01, 0.01, 0.012), (0.03, 0.035, 0.04))
BASE_MATERIALS = {
    "wall": Material(
        l5.BACKGROUND, _make_color_sampler((0.25, 0.12, 0.08), (0.6, 0.55, 0.48)), 0.12
    ),
    "window": Material(l5.BACKGROUND, BLACK_SAMPLER, 0.3),
    "rubble": Material(
        l5.BACKGROUND, _make_color_sampler((0.14, 0.11, 0.09), (0.45, 0.43, 0.4)), 0.3
    ),
    "rust": Material(
        l5.BACKGROUND, _make_color_sampler((0.02, 0.02, 0.02), (0.16, 0.07, 0.03)), 0.55
    ),
    "wood": Material(
        l5.BACKGROUND, _make_color_sampler((0.04, 0.03, 0.02), (0.25, 0.24, 0.22)), 0.25
    ),
    "leaves": Material(
        l5.BACKGROUND, _make_color_sampler((0.015, 0.04, 0.01), (0.09, 0.14, 0.03)), 0.7, 5
    ),
    "paint": Material(l5.VEHICLE, _sample_any_color, 0.04),
    "trim": Material(l5.VEHICLE, BLACK_SAMPLER, 0.15),
    "cloth": Material(l5.PEDESTRIAN, _sample_any_color, 0.15, 2.5),
    "skin": Material(
        l5.PEDESTRIAN, _make_color_sampler((0.1, 0.05, 0.03), (0.6, 0.4, 0.3)), 0.05, 1.5
    ),
}
# The materials of optional features. The renderer samples them last, so they change no other.
FEATURE_MATERIALS = {
    "soil": Material(
        l5.BACKGROUND, _make_color_sampler((0.08, 0.06, 0.04), (0.3, 0.23, 0.15)), 0.3
    ),
    "grass": Material(
        l5.DRIVABLE,
        _make_color_sampler((0.06, 0.12, 0.03), (0.24, 0.24, 0.07)),
        0.3,
        GRASS_NIR_GAIN,
    ),
}
MATERIALS = BASE_MATERIALS | FEATURE_MATERIALS


def get_material(variant_name: str) -> Material:
    """Return the material of a variant name such as "wall2"."""
    return MATERIALS[variant_name.rstrip("0123456789")]


def _sample_variant(material_name: str, rng: Rng) -> str:
    return f"{material_name}{rng.integers(MATERIAL_VARIANT_COUNT)}"


def build_building(rng: Rng) -> list[Solid]:
    """Return a building of one to three floors, with windows and a damaged top."""
    length, depth, floor_count = rng.uniform(5, 11), rng.uniform(3, 5), int(rng.integers(1, 4))
    wall = _sample_variant("wall", rng)
    solids = [build_box(wall, (length, depth, 3 * floor_count + 1), (0, 0, -1))]
    for x in np.arange(-length / 2 + 1.2, length / 2 - 0.8, rng.uniform(1.8, 3)):
        solids += [
            build_box("window0", (1, depth + 0.04, 1.3), (x, 0, 1 + 3 * floor))
            for floor in range(floor_count)
        ]
        fragment_size = (rng.uniform(1, 2), depth, rng.uniform(0.05, 1.5))
        solids.append(
            build_box(wall, fragment_size, (x, 0, 3 * floor_count), taper=rng.uniform(0.6, 1))
        )
    return solids


def build_rubble(rng: Rng) -> list[Solid]:
    """Return a conical pile, covered with randomly rotated blocks."""
    radius, height = rng.uniform(0.4, 1.4), rng.uniform(0.35, 1.0)
    pile_size = (2 * radius, 2 * radius, height + 0.1)
    solids = [build_cylinder(_sample_variant("rubble", rng), pile_size, (0, 0, -0.1), taper=0.2)]
    for _ in range(int(12 + 25 * radius)):
        radius_fraction, angle = 0.9 * rng.random() ** 0.5, rng.uniform(0, 2 * np.pi)
        position = (
            radius * radius_fraction * np.cos(angle),
            radius * radius_fraction * np.sin(angle),
            height * (1 - radius_fraction) - 0.1,
        )
        yaw, roll = rng.uniform(0, 7), rng.normal(0, 0.6)
        pose = make_axis_pose(position, "z", yaw) @ make_axis_pose((0, 0, 0), "x", roll)
        block = build_box(_sample_variant("rubble", rng), rng.uniform(0.08, 0.45, 3))
        solids.append(block.apply_pose(pose))
    return solids


def build_rock(rng: Rng) -> list[Solid]:
    size = rng.uniform((0.4, 0.4, 0.6), (1.2, 1.0, 1.4))
    return [build_ellipsoid(_sample_variant("rubble", rng), size, (0, 0, -size[2] / 2), rng)]


def build_low_rock(rng: Rng) -> list[Solid]:
    """Return a rock about 0.3 to 0.4 m high: an obstacle that tall grass can conceal."""
    size = rng.uniform((0.5, 0.5, 0.72), (0.9, 0.9, 0.9))
    return [build_ellipsoid(_sample_variant("rubble", rng), size, (0, 0, -size[2] / 2), rng, 0.02)]


def build_grass(rng: Rng, roots: Array, max_height: float) -> Solid:
    """Return one blade, a thin and leaning pyramid of three faces, at each of `roots` (N, 3)."""
    angles = rng.uniform(0, 2 * np.pi, (len(roots), 1)) + np.arange(3) * 2 * np.pi / 3
    corner_offsets = BLADE_RADIUS * np.stack([np.cos(angles), np.sin(angles), 0 * angles], -1)
    corners = roots[:, None] + corner_offsets
    tips = roots + max_height * rng.uniform((-0.25, -0.25, 0.6), (0.25, 0.25, 1), roots.shape)
    triangles = np.stack(np.broadcast_arrays(corners, np.roll(corners, -1, 1), tips[:, None]), 2)
    return Solid.from_triangles(_sample_variant("grass", rng), triangles.reshape(-1, 3, 3))


def build_pole(rng: Rng) -> list[Solid]:
    width, wood = rng.uniform(0.08, 0.25), _sample_variant("wood", rng)
    return [build_cylinder(wood, (width, width, rng.uniform(1.5, 7)), (0, 0, -BURIAL_DEPTH))]


def build_tree(rng: Rng) -> list[Solid]:
    width, height = rng.uniform(0.2, 0.5), rng.uniform(2.8, 4.5)
    leaves = _sample_variant("leaves", rng)
    canopy = [
        build_ellipsoid(
            leaves,
            rng.uniform(1.2, 2.6, 3),
            rng.uniform((-1, -1, height - 0.3), (1, 1, height + 2)),
            rng,
        )
        for _ in range(7)
    ]
    wood = _sample_variant("wood", rng)
    trunk = build_cylinder(wood, (width, width, height + 2), (0, 0, -BURIAL_DEPTH), taper=0.6)
    return [trunk, *canopy]


def build_bush(rng: Rng) -> list[Solid]:
    leaves = _sample_variant("leaves", rng)
    return [
        build_ellipsoid(
            leaves, rng.uniform(0.9, 1.8, 3), (*rng.uniform(-0.5, 0.5, 2), -0.45), rng, 0.12
        )
        for _ in range(4)
    ]


def build_vehicle(rng: Rng) -> list[Solid]:
    """Return a car's body, cabin, roof and bumpers, followed by its four wheels."""
    length, width = rng.uniform(3.6, 4.9), rng.uniform(1.6, 1.9)
    clearance, body_top = rng.uniform(0.15, 0.3), rng.uniform(0.85, 1.1)
    paint = _sample_variant("paint", rng)
    cabin_size = (length * rng.uniform(0.55, 0.75), width * 0.95, 0.5)
    roof_size = (0.82 * cabin_size[0], 0.82 * cabin_size[1], 0.06)
    solids = [
        build_box(paint, (length, width, body_top - clearance), (0, 0, clearance), 0.97),
        build_box("trim1", cabin_size, (-0.3, 0, body_top), 0.8),
        build_box(paint, roof_size, (-0.3, 0, body_top + cabin_size[2])),
        build_box("trim0", (length + 0.04, 0.7 * width, 0.16), (0, 0, clearance + 0.15)),
    ]
    wheel = build_cylinder("trim0", (0.62, 0.62, 0.22), (0, 0, -0.11))
    for x in (-0.31 * length, 0.31 * length):
        solids += [
            wheel.apply_pose(make_axis_pose((x, y_sign * (width / 2 - 0.09), 0.3), "x", np.pi / 2))
            for y_sign in (-1, 1)
        ]
    return solids


def build_wreck(rng: Rng) -> list[Solid]:
    """Return a deformed, rusted car without wheels. It cannot move, so its class is background."""
    pose = make_axis_pose((0, 0, -0.3), "x", rng.normal(0, 0.12))
    deformed_solids = [
        replace(solid, vertices=solid.vertices + rng.normal(0, 0.05, solid.vertices.shape))
        for solid in build_vehicle(rng)
    ]
    return [
        replace(solid, material=_sample_variant("rust", rng)).apply_pose(pose)
        for solid in deformed_solids[:4]
    ]


def build_pedestrian(appearance_seed: int, limb_angle: float) -> list[Solid]:
    """Return a pedestrian whose arms and legs are rotated by `limb_angle` (rad) from vertical.

    `appearance_seed` determines the materials and the size, so they are constant across frames.
    """
    rng = np.random.default_rng(appearance_seed)
    shirt, trousers, skin = (_sample_variant(name, rng) for name in ("cloth", "cloth", "skin"))
    solids = [
        build_cylinder(shirt, (0.24, 0.34, 0.6), (0, 0, 0.85), taper=1.15),
        build_ellipsoid(skin, (0.2, 0.18, 0.27), (0, 0, 1.46), rng, 0.01),
    ]
    leg = build_cylinder(trousers, (0.12, 0.12, 0.92), (0, 0, -0.92), taper=1.45)
    arm = build_cylinder(shirt, (0.07, 0.07, 0.62), (0, 0, -0.62), taper=1.5)
    for y_sign in (-1, 1):
        hip_pose = make_axis_pose((0, 0.09 * y_sign, 0.88), "y", y_sign * limb_angle)
        shoulder_pose = make_axis_pose((0, 0.23 * y_sign, 1.43), "y", -y_sign * limb_angle)
        solids += [leg.apply_pose(hip_pose), arm.apply_pose(shoulder_pose)]
    scale = rng.uniform(0.88, 1.1)
    return [replace(solid, vertices=solid.vertices * scale) for solid in solids]
