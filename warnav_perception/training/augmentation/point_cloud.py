"""Augmentation of a labeled scan, to imitate other scenes and other sensors."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from warnav_perception.arrays import Array, Pixels
from warnav_perception.labels import l5
from warnav_perception.training.label_encoding import LabelEncoder

OCCLUSION_CELL = np.radians([0.5, 0.7])  # azimuth and elevation


@dataclass(frozen=True)
class LabeledPoints:
    """Points in a level frame that is centered on the sensor."""

    xyz: Array  # 3 x N, m
    intensity: Array  # relative to the scan's median
    heights: Array  # m above the ground
    targets: Pixels

    def __getitem__(self, indices: Array) -> "LabeledPoints":
        return LabeledPoints(*(values[..., indices] for values in vars(self).values()))

    def __add__(self, other: "LabeledPoints") -> "LabeledPoints":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return LabeledPoints(*(np.concatenate(pair, -1) for pair in pairs))

    @property
    def angles(self) -> Array:
        """Azimuths and elevations, 2 x N, in radians."""
        x, y, z = self.xyz
        return np.array([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))])


def extract_objects(
    points: LabeledPoints, l5_id: int, encoder: LabelEncoder
) -> list[LabeledPoints]:
    """Return the free-standing objects of class `l5_id` that are suitable for pasting."""
    is_class = encoder.match_all_candidates(points.targets, l5_id) & (points.heights < 3)
    points = points[np.flatnonzero(is_class)]
    cells = tuple((points.xyz[:2] / 0.3 + 80).clip(0, 159).astype(int))
    occupancy = np.zeros((160, 160), np.uint8)
    occupancy[cells] = 1
    components: Array = cv2.connectedComponents(occupancy)[1][cells]
    candidates = (points[components == n] for n in np.flatnonzero(np.bincount(components) > 40))
    return list(filter(_is_dense_object, candidates))


def augment_points(
    points: LabeledPoints,
    banks: list[list[LabeledPoints]],
    encoder: LabelEncoder,
    rng: np.random.Generator,
) -> LabeledPoints:
    """Return a random variation of a scan, with objects from `banks` pasted into it."""
    for effect, probability in ((_add_curb, 0.6), (_add_grass, 0.4)):
        if rng.random() < probability:
            points = effect(points, encoder, rng)
    for index in rng.integers(len(banks), size=rng.integers(12)) if banks else ():
        points = _paste_object(points, banks[index][rng.integers(len(banks[index]))], encoder, rng)
    xyz = points.xyz * np.float32(rng.uniform(0.88, 1.1))
    if (selector := rng.random()) < 0.25:  # a sensor that is not in the middle of its lane
        xyz[:2] += rng.normal(0, 1.2, (2, 1))
    elif selector < 0.32:  # a confined space, where nothing has the size of a person or a car
        xyz *= np.float32(rng.uniform(0.25, 0.5))
        is_moving = encoder.match_all_candidates(points.targets, *l5.MOVING)
        background_id = np.uint8(encoder.encode_l5_classes(l5.BACKGROUND))
        points = replace(
            points,
            targets=np.where(is_moving, background_id, points.targets),
            heights=points.heights * xyz[2].min() / points.xyz[2].min(),
        )
    if rng.random() < 0.5:  # hills
        hills = _generate_noise(xyz, rng.uniform(8, 25), rng) * rng.uniform(0, 0.45)
        xyz[2] += hills - np.median(hills)
    if rng.random() < 0.35:  # a lower or higher sensor
        xyz[2] -= np.median(xyz[2] - points.heights) * rng.uniform(-0.2, 0.55)
    points = _subsample_beams(replace(points, xyz=xyz), rng)
    tilt = cv2.Rodrigues(np.r_[rng.normal(0, 0.02, 2), 0.0])[0]
    rotation = tilt @ _make_yaw_rotation(rng.uniform(0, 7))
    range_noise = rng.uniform(0, 0.02) * rng.standard_normal(len(points.targets))
    rotated = rotation @ points.xyz * (1 + range_noise / np.linalg.norm(points.xyz, axis=0))
    return replace(points, xyz=rotated, intensity=points.intensity ** rng.uniform(0.5, 1.8))


def _is_dense_object(points: LabeledPoints) -> bool:
    """Between sparse rings, the points behind a pasted object would show through it."""
    elevation_gaps = np.diff(np.sort(points.angles[1]))
    is_standing = points.heights.min() < 0.5 < points.heights.max()
    is_compact = np.ptp(points.xyz[:2], axis=1).max() < 6
    return bool(is_standing and is_compact and elevation_gaps.max() < 1.3 * OCCLUSION_CELL[1])


def _add_curb(
    points: LabeledPoints, encoder: LabelEncoder, rng: np.random.Generator
) -> LabeledPoints:
    """Raise a disk of the road to a sidewalk. In the real scans, all near the sensor is road."""
    center, radius = rng.normal(0, 1, (2, 1)), np.exp(rng.uniform(1.5, 5))
    center *= (radius + rng.uniform(-2.5, 6)) / np.linalg.norm(center)
    is_road = encoder.match_first_candidate(points.targets, l5.ROAD) & (points.xyz[2] < -0.5)
    road_indices = np.flatnonzero(is_road)
    rays = points.xyz[:, road_indices]

    def is_in_disk(range_fractions: Array) -> Array:
        is_inside: Array = np.hypot(*(rays[:2] * range_fractions - center)) < radius
        return is_inside

    # Bisection finds whether each beam ends on the top, on the curb's face, or on the road.
    near, far = 1 + rng.uniform(0.05, 0.16) / rays[2], np.ones(len(road_indices))
    is_hit = is_in_disk(near) | is_in_disk(far)
    for _ in range(5):
        middle = (near + far) / 2
        is_nearer = is_in_disk(near) | is_in_disk(middle)
        near, far = np.where(is_nearer, near, middle), np.where(is_nearer, middle, far)
    xyz, targets = points.xyz.copy(), points.targets.copy()
    xyz[:, road_indices[is_hit]] *= near[is_hit]
    targets[road_indices[is_hit]] = encoder.encode_l5_classes(l5.DRIVABLE)
    return replace(points, xyz=xyz, targets=targets)


def _add_grass(
    points: LabeledPoints, encoder: LabelEncoder, rng: np.random.Generator
) -> LabeledPoints:
    """Add grass and clods to patches of the ground, or to all of it, as off road."""
    is_ground = encoder.match_all_candidates(points.targets, *l5.NAVIGABLE) & (points.xyz[2] < -0.5)
    patches = _generate_noise(points.xyz, rng.uniform(4, 12), rng)
    is_rough = is_ground & (patches > (-9 if rng.random() < 0.5 else rng.uniform(0, 1)))
    grass_heights = rng.uniform(0.02, 0.16) * np.exp(0.5 * patches.clip(-2, 1))
    offsets = grass_heights * rng.random(len(is_rough)) ** 1.5
    offsets = (offsets + 0.02 * _generate_noise(points.xyz, 0.7, rng)) * is_rough
    # A beam ends sooner in grass, and keeps its direction.
    xyz = points.xyz * (1 + offsets / np.minimum(points.xyz[2], -0.5)).astype(np.float32)
    targets = np.where(is_rough, np.uint8(encoder.encode_l5_classes(l5.DRIVABLE)), points.targets)
    return replace(points, xyz=xyz, targets=targets)


def _paste_object(
    points: LabeledPoints, instance: LabeledPoints, encoder: LabelEncoder, rng: np.random.Generator
) -> LabeledPoints:
    """Put `instance` on open ground, at a similar range and with the same side to the sensor."""
    center = instance.xyz[:2].mean(1)
    candidates = points[rng.integers(len(points.targets), size=200)]
    range_ratios = np.hypot(*candidates.xyz[:2]) / np.hypot(*center)
    is_suitable = encoder.match_all_candidates(candidates.targets, *l5.NAVIGABLE)
    is_suitable &= (range_ratios > 0.6) & (range_ratios < 3)
    if not is_suitable.any():
        return points
    position, range_ratio = (
        candidates.xyz[:, is_suitable.argmax()],
        range_ratios[is_suitable.argmax()],
    )
    yaw = np.arctan2(position[1], position[0]) - np.arctan2(center[1], center[0])
    offsets = np.vstack([instance.xyz[:2] - center[:, None], instance.heights])
    offsets *= rng.uniform(0.9, 1.1)
    if encoder.match_all_candidates(instance.targets[0], l5.BACKGROUND):  # these have any shape
        offsets *= np.exp(rng.normal(0, 0.35, 2))[[0, 0, 1], None].clip(max=1.5 * range_ratio)
        gain = np.float32(np.exp(rng.normal(0, 0.6)))
        instance = replace(instance, intensity=instance.intensity * gain)
    xyz = _make_yaw_rotation(yaw) @ offsets + position[:, None]
    instance = replace(instance, xyz=xyz.astype(np.float32))

    behind = np.flatnonzero(position[:2] @ points.xyz[:2] > 0.9 * position[:2] @ position[:2])
    is_visible = np.ones(len(points.targets), bool)
    is_visible[behind] = ~np.isin(_bin_directions(points[behind]), _bin_directions(instance))
    return points[np.flatnonzero(is_visible)] + instance


def _bin_directions(points: LabeledPoints) -> Array:
    azimuth, elevation = np.floor(points.angles / OCCLUSION_CELL[:, None]).astype(int)
    cell_ids: Array = 1000 * azimuth + elevation
    return cell_ids


def _subsample_beams(points: LabeledPoints, rng: np.random.Generator) -> LabeledPoints:
    """Imitate a sensor with fewer rings, a random pattern, or a narrower field of view."""
    (azimuth, elevation), selector = np.degrees(points.angles), rng.random()
    is_kept = np.ones(len(azimuth), bool)
    if selector < 0.35:
        is_kept = (elevation + rng.uniform(0, 2)) % rng.uniform(0.9, 2.1) < 0.45
    elif selector < 0.45:
        is_kept = rng.random(len(is_kept)) < rng.uniform(0.15, 0.5)
    if rng.random() < 0.25:
        is_kept &= elevation > rng.uniform(-20, -13)
    if rng.random() < 0.08:
        is_kept &= (azimuth + rng.uniform(0, 360)) % 360 < rng.uniform(70, 200)
    return points[np.flatnonzero(is_kept)] if is_kept.any() else points


def _generate_noise(xyz: Array, wavelength: float, rng: np.random.Generator) -> Array:
    """Return noise that is smooth in x and y, with a standard deviation of about 1."""
    wave_vectors = rng.normal(0, 4 / wavelength, (4, 2)).astype(np.float32)
    noise: Array = 0.7 * np.sin(wave_vectors @ xyz[:2] + 7 * rng.random((4, 1), np.float32)).sum(0)
    return noise


def _make_yaw_rotation(angle: float) -> Array:
    return cv2.Rodrigues(np.array([0, 0, float(angle)]))[0]
