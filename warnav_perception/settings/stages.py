"""The config of each pipeline stage, with the defaults, units and ranges of its parameters."""

from dataclasses import dataclass
from typing import Literal

from pydantic import Field, model_validator

from warnav_perception.settings.fields import Config, Cost, FrameId, InputSize, Namespace

BASE_FOOTPRINT, BASE_LINK = "base_footprint", "base_link"
MAX_GRID_CELLS = 16_000_000
MAX_LOW_COST = 50  # the highest cost of a low-cost cell
# Nav2 logs a line whenever a grid's origin moves, so the origin moves in steps of this size (m).
GRID_JUMP = 4.0


class VehicleConfig(Config):
    """The vehicle's footprint, and the limits of the terrain that it can traverse."""

    body_front: float = Field(default=0.4, ge=0, le=20)
    """The body's extent ahead of the base frame (m). Returns from the body are filtered out."""
    body_back: float = Field(default=0.4, ge=0, le=20)
    """The body's extent behind the base frame (m)."""
    body_width: float = Field(default=0.6, ge=0, le=20)
    """The body's width (m)."""
    headroom: float = Field(default=2.0, ge=0.1, le=20)
    """LiDAR or depth returns higher than this above the ground are not obstacles (m)."""
    max_step: float = Field(default=0.2, ge=0.03, le=2)
    """The highest step that the vehicle can cross, up or down (m). For LiDAR and depth."""
    max_slope: float = Field(default=25.0, ge=1, le=40)
    """The steepest slope that the vehicle can traverse (degrees). For LiDAR and depth."""
    vegetation_height: float = Field(default=0.5, ge=0, le=2)
    """The tallest grass that it can cross (m), if beams pass through and a camera sees ground."""


class BackendConfig(Config):
    """Where, and at which precision, the networks run."""

    backend: Literal["auto", "tensorrt", "cuda", "cpu"] = "auto"
    """The inference backend. With auto, the first of tensorrt, cuda and cpu that works."""
    precision: Literal["auto", "fp32"] = "auto"
    """With auto, 16-bit arithmetic is used where it agrees with FP32."""
    threads: int = Field(default=0, ge=0, le=256)
    """The thread count of the cpu backend. 0 means one for each core."""


class ModelConfig(BackendConfig):
    """One loaded network. Sensors whose configs are equal share it."""

    name: str
    """A bundled model's name, a model directory or a Hugging Face id."""
    modality: Literal["rgb", "rgbn", "lidar"]
    """The input that the model must accept."""
    size: InputSize = ""
    """The network's input as WIDTHxHEIGHT, or empty to fit the model's size to the images."""


class FrameConfig(Config):
    """The coordinate frames of the costmap and of the robot, and the topics that relate them."""

    fixed_frame: FrameId = Field(default="odom", min_length=1)
    """The costmap's frame. Set it to the base frame for a per-frame grid with no odometry."""
    base_frame: FrameId = ""
    """The frame whose z = 0 plane is the ground. Empty means base_footprint, else base_link."""
    ground_offset: float = Field(default=0.0, ge=-5, le=5)
    """Height of the base frame above the ground (m). It is not applied to base_footprint."""
    odometry_topic: str = ""
    """The robot's pose as nav_msgs/Odometry. It overrides the same transform on /tf."""
    tf_namespace: Namespace = ""
    """The namespace of the tf and tf_static topics, such as /robot1. Empty means /tf."""

    @property
    def tf_topic(self) -> str:
        return f"{self.tf_namespace.rstrip('/')}/tf"

    @property
    def tf_static_topic(self) -> str:
        return f"{self.tf_topic}_static"

    @property
    def dynamic_transform_topics(self) -> list[str]:
        """The topics of the time-varying transforms: `tf_topic`, and `odometry_topic` if set."""
        return [topic for topic in (self.tf_topic, self.odometry_topic) if topic]

    @property
    def has_odometry(self) -> bool:
        """False if `fixed_frame` is a base frame, which selects a grid with no memory."""
        return self.fixed_frame not in (self.base_frame, BASE_FOOTPRINT, BASE_LINK)


class GridConfig(Config):
    """The extent and the resolution of the costmap."""

    resolution: float = Field(default=0.1, ge=0.01, le=2)
    """The cell size (m). Keep it no finer than Nav2's, or Nav2's sampling skips cells."""
    max_range: float = Field(default=20.0, ge=1, le=200)
    """The maximum range from the sensor at which the ground is mapped (m)."""

    @model_validator(mode="after")
    def _check_cell_count(self) -> "GridConfig":
        if self.grid_size**2 > MAX_GRID_CELLS:
            raise ValueError(
                f"max_range and resolution give a grid of {self.grid_size}x{self.grid_size} "
                f"cells, and the limit is {MAX_GRID_CELLS:,}; reduce max_range "
                f"({self.max_range:g}) or increase resolution ({self.resolution:g})"
            )
        return self

    @property
    def grid_size(self) -> int:
        """The grid's side in cells, to cover `max_range` all round between moves of the origin."""
        return 2 * round((self.max_range + GRID_JUMP) / self.resolution)


class ProjectionConfig(Config):
    """The assumptions with which a camera's labels are projected onto the ground."""

    ground_smoothing: float = Field(default=3.0, ge=0, le=20)
    """Path length (m) over which the ground's tilt is averaged. 0 uses the base frame's tilt."""
    slope_margin: float = Field(default=1.0, ge=0, le=10)
    """Distant ground stays unknown where this much slope would put an obstacle on it (deg)."""


class CostConfig(Config):
    """The cost of each cell state."""

    cost_road: Cost = 0
    """Cost of road."""
    cost_drivable: Cost = 25
    """Cost of traversable ground that is not road."""
    cost_uncertain: Cost = 80
    """Cost that ground approaches as the model's uncertainty about it increases."""
    cost_vegetation: Cost = 60
    """Cost of grass that is taller than max_step and lower than vegetation_height."""
    cost_shadow: Cost = 90
    """Cost of cells occluded by a static obstacle: behind a wall, or inside a negative obstacle."""
    cost_unknown: int = Field(default=-1, ge=-1, le=98)
    """Cost of unobserved cells: -1 (unknown), or over 50 for a planner that treats -1 as free."""
    cost_background: Cost = 100
    """Cost where navigable ground ends at a static obstacle."""
    cost_pedestrian: Cost = 100
    """Cost of cells that a pedestrian occupies."""
    cost_vehicle: Cost = 100
    """Cost of cells that a vehicle occupies."""

    @model_validator(mode="after")
    def _check_unknown_cost(self) -> "CostConfig":
        if 0 <= self.cost_unknown <= max(MAX_LOW_COST, self.cost_road, self.cost_drivable):
            raise ValueError(
                f"cost_unknown must be -1, or above {MAX_LOW_COST}, cost_road and cost_drivable, "
                f"and it is {self.cost_unknown}"
            )
        return self


class MemoryConfig(Config):
    """When observations are cleared from the map, and when they expire."""

    lethal_shadow_within: float = Field(default=0.0, ge=0, le=200)
    """Occluded cells within this range (m) become lethal, so a planner inflates all of a crater."""
    clear_frames: int = Field(default=3, ge=1, le=100)
    """Frames that must show ground before a hazard clears. People and vehicles need at most 2."""
    ground_memory: float = Field(default=10.0, gt=0, le=3600)
    """How long ground stays known after it was last observed (s)."""
    pedestrian_memory: float = Field(default=5.0, gt=0, le=3600)
    """How long a pedestrian stays on the grid after they were last observed (s)."""
    pedestrian_reach: float = Field(default=1.5, ge=0, le=5)
    """The radius to which a pedestrian who left the view is spread over unobserved ground (m)."""
    vehicle_memory: float = Field(default=20.0, gt=0, le=3600)
    """How long a vehicle stays on the grid after it was last observed (s)."""


class TimeoutConfig(Config):
    """How long a frame may wait for its inputs, and how old it may be."""

    transform_timeout: float = Field(default=0.2, ge=0, le=5)
    """How long a frame waits for its NIR or depth, and then for the transform at its stamp (s)."""
    heartbeat_timeout: float = Field(default=0.5, ge=0.05, le=60)
    """A costmap made from a frame older than this gets no heartbeat, and its sensor is lost (s)."""


@dataclass(frozen=True)
class MapConfig:
    """The configs of the parts of the mapping stage."""

    frames: FrameConfig
    grid: GridConfig
    vehicle: VehicleConfig
    projection: ProjectionConfig
    costs: CostConfig
    memory: MemoryConfig
    sensor_timeout: float
    """A stream is lost if its last frame is further than this from another stream's (s)."""
    has_lidar: bool
