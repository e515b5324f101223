"""The base class of all configs, and the field types that they share."""

import math
import re
from collections.abc import Iterable
from typing import Annotated

import numpy as np
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from warnav_perception.arrays import Size

MIN_INPUT_SIDE, MAX_INPUT_SIDE = 32, 4096  # pixels
# A sensor's name becomes a token of topic names, so it follows their rules.
SENSOR_NAME_PATTERN = re.compile(r"[A-Za-z][A-Za-z0-9_]*")


class Config(BaseModel):
    """An immutable set of validated values. The docstring of a field is its user documentation."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )


def parse_size(text: str, max_side: int = MAX_INPUT_SIDE) -> Size:
    """Parse "WIDTHxHEIGHT". Raise ValueError unless both are in MIN_INPUT_SIDE to `max_side`."""
    match = re.fullmatch(r"\s*(\d+)\s*[xX]\s*(\d+)\s*", text)
    if not match or not all(MIN_INPUT_SIDE <= int(side) <= max_side for side in match.groups()):
        raise ValueError(f"write WIDTHxHEIGHT, each from {MIN_INPUT_SIDE} to {max_side}")
    return int(match[1]), int(match[2])


def _normalize_size(text: str) -> str:
    return "{}x{}".format(*parse_size(text)) if text else ""


def _normalize_homography(value: object) -> str:
    """Return nine numbers separated by spaces, or "". A ROS parameter cannot be an empty list."""
    numbers = [float(token) for token in re.split(r"[][,;\s]+", str(value)) if token]
    if numbers and not (len(numbers) == 9 and 0 < abs(_compute_determinant(numbers)) < math.inf):
        raise ValueError("write the nine numbers of an invertible 3 x 3 matrix")
    return " ".join(map(repr, numbers))


def _compute_determinant(numbers: list[float]) -> float:
    return float(np.linalg.det(np.reshape(numbers, (3, 3))))


def _reject_inscribed_cost(cost: int) -> int:
    if cost == 99:
        raise ValueError("Nav2 reads 99 as 'inscribed'; use 98 or 100")
    return cost


def _parse_sensor_names(value: object) -> tuple[str, ...]:
    """Return the names in a list, or in a string that separates them by spaces or commas."""
    if isinstance(value, str):
        value = re.findall(r"""[^][,\s'"]+""", value)
    if value is None:
        return ()
    if not isinstance(value, Iterable) or isinstance(value, dict):
        raise ValueError("write a list of names, such as [front, rear]")
    names = tuple(value)
    for name in names:
        if not (isinstance(name, str) and SENSOR_NAME_PATTERN.fullmatch(name)):
            raise ValueError(
                f"a name is a letter followed by letters, digits or underscores, unlike {name!r}"
            )
    return names


INSCRIBED_COST_VALIDATOR = AfterValidator(_reject_inscribed_cost)
Cost = Annotated[int, Field(ge=0, le=100), INSCRIBED_COST_VALIDATOR]
FrameId = Annotated[str, AfterValidator(lambda name: name.lstrip("/"))]
Homography = Annotated[str, BeforeValidator(_normalize_homography)]
InputSize = Annotated[str, AfterValidator(_normalize_size)]
Namespace = Annotated[str, AfterValidator(lambda name: name and f"/{name.strip('/')}")]
SensorNames = Annotated[tuple[str, ...], BeforeValidator(_parse_sensor_names)]
