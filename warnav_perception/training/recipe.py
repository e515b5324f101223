"""The options of a training run. The field names are the keys of a recipe file."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from warnav_perception.datasets.generic import LABEL_DIRECTORIES
from warnav_perception.errors import (
    ConfigError,
    Option,
)
from warnav_perception.labels import l5
from warnav_perception.labels.class_table import parse_candidate_names
from warnav_perception.parameter_file import read_yaml
from warnav_perception.sensors.ranging.range_image import RANGE_IMAGE_SIZE
from warnav_perception.settings import parse_size

SizeText = Annotated[
    tuple[int, int],
    BeforeValidator(lambda value: parse_size(value) if isinstance(value, str) else value),
]
L5Names = Annotated[
    tuple[str, ...],
    BeforeValidator(lambda value: parse_candidate_names(str(value), "l5", l5.NAMES)),
]


class Source(BaseModel):
    model_config = ConfigDict(extra="forbid")

    path: Path
    weight: float = Field(default=1.0, gt=0)
    """Its fraction of the crops, relative to the other sources."""
    taught: bool = True
    """False keeps the teacher from these images."""
    l5: dict[str, L5Names] = {}
    """By class name, what replaces the `l5` column of the set's class table in training."""


class Recipe(BaseModel):
    model_config = ConfigDict(extra="forbid")

    data: list[Source] = Field(min_length=1)
    """Labeled datasets, of which the train splits are used."""
    unlabelled: list[Source] = []
    """Directories of images that only the teacher labels."""
    sensor: Literal["rgb", "rgbn", "lidar"] = "rgb"
    classes: Literal["l5", "l12"] = "l5"
    init: str | None = None
    """The model to start from. With neither this nor `backbone`, a new SegFormer-B0 is trained."""
    backbone: str | None = None
    """A DINOv2, by id or directory, for which new adapters and a new decoder are trained."""
    teacher: str | None = None
    """A DINOv2 segmenter or a DINOv2 backbone to distill."""
    size: SizeText = (576, 320)
    """The model's input width and height."""
    crop: SizeText = (256, 192)
    """The width and height of the training crops."""
    batch: int = Field(default=12, ge=2)
    views: int = Field(default=5000, ge=1)
    """The maximum number of augmented scans to cache, at 330 kB each."""
    steps: int = Field(default=3000, ge=1)
    minutes: float | None = Field(default=None, gt=0)
    """Shortens the schedule to fit this time."""
    checkpoint_interval: int = Field(default=500, ge=1)
    """The steps between checkpoints, each of which is validated."""
    compile: bool = False
    """Use `torch.compile`, for long runs on a GPU."""
    learning_rate: float = Field(default=2e-3, gt=0)
    class_weights: dict[str, Annotated[float, Field(gt=0, allow_inf_nan=False)]] = {}
    """By L5 class name, the weight of its pixels in the cross entropy."""
    false_free: float = Field(default=0.035, gt=0, le=1)
    """The highest acceptable false-free rate on any source's validation split."""
    person_recall: float = Field(default=0.75, ge=0, le=1)
    """The lowest acceptable pedestrian recall on any source's validation split."""
    validated: bool = True
    """False keeps the last model, and does not calibrate it."""
    seed: int = Field(default=0, ge=0)


def make_recipe(path: Path | None, data_root: Path | None, overrides: dict[str, Any]) -> Recipe:
    """Read the recipe file at `path` and apply `overrides`, in which sources are plain paths."""
    values = read_yaml(path) if path else {}
    if not isinstance(values, dict):
        raise ConfigError(f"{path} is not a recipe: it must hold names and values.")
    values |= overrides
    for key in {"data", "unlabelled"} & overrides.keys():
        roots = (root.absolute() for root in overrides[key])
        values[key] = [{"path": dataset} for root in roots for dataset in _find_datasets(root)]
    if not values.get("data"):
        raise ConfigError("Name the data to train on, or give a ", Option("recipe"), " that does.")
    try:
        recipe = Recipe.model_validate(values)
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
        raise ConfigError(f"The training options are wrong. {'; '.join(problems)}.") from error
    _check_combinations(recipe)
    if recipe.sensor == "lidar":
        recipe.size = RANGE_IMAGE_SIZE
    for source in recipe.data + recipe.unlabelled:
        source.path = ((data_root or (path.parent if path else Path())) / source.path).resolve()
        if not source.path.exists():
            raise ConfigError(
                f"There is nothing at {source.path}. Check it, and ", Option("data_root"), "."
            )
    return recipe


def _check_combinations(recipe: Recipe) -> None:
    if unknown_names := recipe.class_weights.keys() - set(l5.NAMES):
        raise ConfigError(
            f"class_weights names '{min(unknown_names)}', but takes only {', '.join(l5.NAMES)}."
        )
    if recipe.sensor == "lidar" and (
        recipe.teacher or recipe.classes != "l5" or "size" in recipe.model_fields_set
    ):
        raise ConfigError("A LiDAR model takes no teacher, size or other classes than l5.")
    if recipe.backbone and (recipe.init or recipe.sensor != "rgb"):
        raise ConfigError(
            f"The backbone {recipe.backbone} starts a new RGB model, so it takes no init and no "
            "other sensor."
        )
    if recipe.unlabelled and not recipe.teacher:
        raise ConfigError(
            "Unlabelled images need a ", Option("teacher"), ", such as warnav-dinov2."
        )
    if recipe.teacher and not any(source.taught for source in recipe.data):
        raise ConfigError("The teacher needs at least one labelled source that is taught.")
    if any(source.l5 for source in recipe.unlabelled):
        raise ConfigError("An unlabelled source has no classes, so it takes no l5 map.")
    if recipe.classes != "l5" and any(source.l5 for source in recipe.data):
        raise ConfigError(f"A source's l5 map needs classes l5, but classes is {recipe.classes}.")


def _find_datasets(directory: Path) -> list[Path]:
    """Return the datasets inside `directory` if any has a class table, or else the directory."""
    with_table = {table.parent for table in directory.glob("*/classes.csv")}
    with_labels = {
        labels.parent for name in LABEL_DIRECTORIES for labels in directory.glob(f"*/{name}")
    }
    return sorted(with_table | with_labels) if with_table else [directory]
