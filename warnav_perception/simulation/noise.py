"""Generating and sampling the random 2D fields of terrain and textures."""

import cv2
import numpy as np

from warnav_perception.arrays import Array


def generate_smooth_noise(rng: np.random.Generator, shape: tuple[int, int], period: float) -> Array:
    """Return roughly standard normal float32 noise, with features about `period` cells wide."""
    coarse_noise = rng.standard_normal([int(length / period) + 2 for length in shape], np.float32)
    return cv2.resize(coarse_noise, shape[::-1], interpolation=cv2.INTER_CUBIC)


def generate_texture(
    rng: np.random.Generator, shape: tuple[int, int], color: Array, contrast: float
) -> Array:
    """Return a linear RGB texture of shape (*shape, 3): `color` modulated by multi-scale noise.

    `contrast` scales the noise, which is applied to the logarithm of the intensity.
    """
    periods = (1.5, 4, 14, 60)  # texels
    grain = sum(
        rng.uniform(0.3, 1) * generate_smooth_noise(rng, shape, period) for period in periods
    )
    tint = 0.2 * generate_smooth_noise(rng, shape, 25)
    channels = [cv2.exp(contrast * (grain + tint_sign * tint)) for tint_sign in (1, 0, -1)]
    texture: Array = cv2.merge(channels) * color.astype(np.float32)
    return texture


def sample_texture(texture: Array, uv: Array, wrap_mode: str) -> Array:
    """Bilinearly interpolate a single-channel `texture` at `uv` (N, 2), as Mitsuba does.

    The texture spans 0 to 1 in u and v. `wrap_mode` is "clamp" or "mirror".
    """
    indices, fractions = [], []
    for coordinates, size in zip(uv.T, texture.shape[::-1], strict=True):
        if wrap_mode == "mirror":
            coordinates = 1 - np.abs(coordinates % 2 - 1)
        positions = np.clip(coordinates * size - 0.5, 0, size - 1)
        indices.append(np.minimum(positions.astype(int), size - 2))
        fractions.append(positions - indices[-1])
    (columns, rows), (u, v) = indices, fractions
    lower, upper = (
        (1 - u) * texture[row_indices, columns] + u * texture[row_indices, columns + 1]
        for row_indices in (rows, rows + 1)
    )
    values: Array = (1 - v) * lower + v * upper
    return values
