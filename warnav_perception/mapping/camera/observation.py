"""One image's observation of the grid cells in the camera's field of view."""

from dataclasses import dataclass, replace

import numpy as np

from warnav_perception.arrays import Array, Pixels
from warnav_perception.mapping.camera.parallax import PinholeView
from warnav_perception.mapping.grid import Region
from warnav_perception.settings import CostConfig
from warnav_perception.tuning import BLIND_ZONE

# Cell states. A cell that spans several states takes the highest value.
GROUND = 0
UNCERTAIN = 1  # ground, with too little confidence to clear a hazard
BOUNDARY = 2  # ground, but so close to another class in the image that it may be that class
INCONCLUSIVE = 3  # in view, but both of those, or behind a crest, or perhaps over a drop
UNOBSERVED = 4
DYNAMICALLY_OCCLUDED = 5  # behind a pedestrian or a vehicle
STATICALLY_OCCLUDED = 6  # beyond a background contact: behind a wall, or inside a crater
OCCUPIED_OCCLUSION = 7  # statically occluded, and known to contain an obstacle


@dataclass(frozen=True)
class ObstacleCells:
    """N cells, as rows and columns of the observation's region, and the L5 class id of each."""

    rows: Array
    columns: Array
    labels: Array

    def __getitem__(self, selection: Array) -> "ObstacleCells":
        return ObstacleCells(self.rows[selection], self.columns[selection], self.labels[selection])


@dataclass(frozen=True)
class ImageObservation:
    """What one frame measured. Every array has the shape of `region`."""

    region: Region
    """The rows and columns of the grid that the arrays cover."""
    resolution: float
    cell_states: Pixels
    ground_labels: Pixels
    ground_costs: Pixels
    """This and `ground_labels` are valid only for the cells that are ground."""
    distances: Array
    """From the sensor (m)."""
    accurate_range: float
    """The distance (m) up to which contact positions are accurate to one cell."""
    contacts: ObstacleCells
    """Where obstacles touch the ground."""
    truncated_contacts: ObstacleCells
    """Where obstacles enter the field of view. The base is there, or closer to the sensor."""
    sensor_position: tuple[float, float]
    """The sensor's fractional row and column in the region."""
    view: PinholeView
    overhang_points: Array
    """N x 3, in the fixed frame."""

    @property
    def sensor_cell(self) -> tuple[int, int]:
        """The sensor's row and column in the whole grid."""
        (row, column), (rows, columns) = self.sensor_position, self.region
        return int(row + rows.start), int(column + columns.start)

    def remove_ground(self) -> "ImageObservation":
        """Return a copy that has only the hazards."""
        return replace(self, cell_states=np.maximum(self.cell_states, np.uint8(INCONCLUSIVE)))

    def build_contact_mask(self, label: int) -> Array:
        contacts = self.contacts[self.contacts.labels == label]
        mask = np.zeros(self.cell_states.shape, bool)
        mask[contacts.rows, contacts.columns] = True
        return mask

    def trace_truncated_contacts(self, label: int) -> tuple[Array, Array]:
        """Return their rows and columns (2 x N), and the cells from the sensor (2 x N x step)."""
        contacts = self.truncated_contacts[self.truncated_contacts.labels == label]
        width = self.cell_states.shape[1]
        ends = np.array(np.divmod(np.unique(contacts.rows * width + contacts.columns), width))
        origin = np.reshape(self.sensor_position, (2, 1))
        offsets = ends + 0.5 - origin
        steps = np.linspace(0, 1, 2 * int(np.abs(offsets).max(initial=0)) + 2)
        return ends, (origin[..., None] + offsets[..., None] * steps).astype(int)

    def select_blind_cells(self, rays: Array) -> Array:
        """Return the cells (2 x N) of those `rays` that end within BLIND_ZONE."""
        distances = self.distances[rays[0], rays[1]]
        cells: Array = rays[:, (distances > BLIND_ZONE[0]) & (distances[:, -1:] < BLIND_ZONE[1])]
        return cells


def compute_ground_costs(config: CostConfig, uncertainty: Array) -> list[Pixels]:
    """Return the road costs and the drivable-ground costs for `uncertainty` values from 0 to 1.

    Each rises linearly from its class's cost to `cost_uncertain`. The value 99, which Nav2
    reserves for inscribed cells, becomes 98.
    """
    class_costs = [
        np.round(cost + uncertainty * max(0, config.cost_uncertain - cost)).astype(np.uint8)
        for cost in (config.cost_road, config.cost_drivable)
    ]
    return [costs - (costs == 99) for costs in class_costs]
