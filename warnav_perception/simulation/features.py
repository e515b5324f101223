"""The optional features of a simulation, each of which exposes a fault of terrain mapping."""

from collections.abc import Collection

import numpy as np

from warnav_perception.errors import ConfigError, Option

# A feature's index seeds its generator, so append new ones.
FEATURES = (
    "tilt",
    "non-repeating",
    "sweep",
    "dust",
    "mast",
    "ledges",
    "trenches",
    "grass",
    "drift",
)
TILT, NON_REPEATING, SWEEP, DUST, MAST, LEDGES, TRENCHES, GRASS, DRIFT = FEATURES
ALL, RANDOM = "all", "random"
FEATURE_STREAM = 5  # follows the seed in a feature's generator; 0 to 4 are those of the base scene


def create_feature_rng(seed: int, feature: str, *keys: int) -> np.random.Generator:
    """Return the generator of `feature`, which is independent of every other random value."""
    return np.random.default_rng([seed, FEATURE_STREAM, FEATURES.index(feature) + 1, *keys])


def check_features(names: Collection[str]) -> None:
    """Raise ConfigError unless each of `names` is in FEATURES, or is ALL or RANDOM."""
    for name in names:
        if name not in (*FEATURES, ALL, RANDOM):
            raise ConfigError(
                Option("features"),
                f" has the unknown name '{name}'. The names are {', '.join(FEATURES)}, "
                f"{ALL} and {RANDOM}.",
            )


def select_features(names: Collection[str], seed: int) -> tuple[str, ...]:
    """Expand `names`: ALL adds every feature, and RANDOM adds each with a probability of 0.5."""
    check_features(names)
    is_drawn = np.random.default_rng([seed, FEATURE_STREAM]).random(len(FEATURES)) < 0.5
    return tuple(
        feature
        for index, feature in enumerate(FEATURES)
        if feature in names or ALL in names or (RANDOM in names and is_drawn[index])
    )
