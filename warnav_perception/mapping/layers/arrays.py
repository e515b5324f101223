"""Operations on any layer: a named tuple of square arrays, in which zero means unobserved.

Times in a layer are seconds since the map began, and heights are z in the fixed frame (m).
"""

from functools import cache
from typing import Annotated, Any, TypeAlias, TypeVar, get_type_hints

import cv2
import numpy as np

from warnav_perception.arrays import Array
from warnav_perception.mapping.grid import Region

Layer = TypeVar("Layer", bound=tuple[Any, ...])
Uint8: TypeAlias = Annotated[Array, np.uint8]
Float32: TypeAlias = Annotated[Array, np.float32]


@cache
def _get_dtypes(layer_class: type) -> list[type]:
    hints = get_type_hints(layer_class, include_extras=True)
    return [hint.__metadata__[0] for hint in hints.values()]


def create_layer(layer_class: type[Layer], grid_size: int) -> Layer:
    shape = (grid_size, grid_size)
    return layer_class(*(np.zeros(shape, dtype) for dtype in _get_dtypes(layer_class)))


def crop_layer(layer: Layer, region: Region) -> Layer:
    """Return views of `region`."""
    return type(layer)(*(array[region] for array in layer))


def shift_layer(layer: tuple[Array, ...], column_offset: int, row_offset: int) -> None:
    """Move the cell at these offsets to [0, 0], in place, and reset the cells that enter."""
    grid_size = len(layer[0])
    offsets = np.clip([row_offset, column_offset], -grid_size, grid_size)
    source = tuple(slice(max(offset, 0), grid_size + min(offset, 0)) for offset in offsets)
    target = tuple(slice(max(-offset, 0), grid_size - max(offset, 0)) for offset in offsets)
    for array in layer:
        kept = array[source].copy()
        array.fill(0)
        array[target] = kept


def copy_where(target: Array, values: Array, where: Array) -> None:
    """`np.copyto`, but several times faster on a ragged mask."""
    assert target.dtype == values.dtype  # or OpenCV would fill a new array
    cv2.copyTo(values, where.view(np.uint8), target)


def dilate_cells(values: Array, radius: int) -> Array:
    """Return the maximum of `values` in a square that extends `radius` cells to each side."""
    kernel = np.ones((2 * radius + 1,) * 2, np.uint8)
    if values.dtype == bool:
        return cv2.dilate(values.view(np.uint8), kernel).view(bool)
    return cv2.dilate(values, kernel)
