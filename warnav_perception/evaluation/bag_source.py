"""The labelled frames of a bag, with predictions read from the bag or computed by the pipeline."""

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from functools import cached_property, partial
from itertools import pairwise

from warnav_perception.arrays import Array, Pixels
from warnav_perception.bags.discovery import resolve_topics
from warnav_perception.bags.reader import Bag
from warnav_perception.bags.replay import BagReplay
from warnav_perception.bags.run import BAG_NAME, PROVENANCE_TOPIC
from warnav_perception.bags.serialization import (
    POINT_CLOUD_TYPE,
    deserialize_record,
    read_stamp,
)
from warnav_perception.bags.storage import Record
from warnav_perception.bags.topic_catalog import TopicCatalog
from warnav_perception.bags.transform_discovery import DEFAULT_FIXED_FRAME
from warnav_perception.bags.writer import construct_message
from warnav_perception.errors import EvaluationError, Option, WarnavError
from warnav_perception.evaluation.costmaps import CostmapScorer
from warnav_perception.evaluation.geometry import BagGeometry
from warnav_perception.evaluation.ground_truth import (
    TRUTH_GRID_TOPIC,
    LabelLoader,
    format_stamp,
    list_truth_topics,
    open_ground_truth,
    read_class_indices,
    read_records_by_index,
)
from warnav_perception.evaluation.job import (
    Frame,
    InputSummary,
    Job,
    apply_lookup_table,
    build_lookup_table,
)
from warnav_perception.evaluation.run_statistics import RecordingStatistics
from warnav_perception.evaluation.scored_sensor import (
    filter_by_name,
    find_recorded_outputs,
    find_recorded_sensor,
    select_scored_stream,
)
from warnav_perception.inference.session import Network, describe_models
from warnav_perception.labels import l5
from warnav_perception.labels.label_set import find_label_set
from warnav_perception.messages import NANOSECONDS, Header
from warnav_perception.outputs import build_costmap_messages
from warnav_perception.pipeline import LabeledFrame, LabeledScan, Pipeline
from warnav_perception.scheduler import FrameResult
from warnav_perception.sensors.images import decode_image
from warnav_perception.sensors.synchronization import pair_by_stamp
from warnav_perception.settings import CAMERA, LIDAR, Settings

# A loader of the predicted labels and the sensor's frame_id, or None if the frame gave no result.
Prediction = tuple[LabelLoader, str] | None


class BagSource:
    """A `FrameSource` that pairs the frames of a bag with ground truth by header stamp.

    Outputs that the node recorded in the bag are scored if there are any, unless the job names a
    model or a mask topic. Otherwise the pipeline runs on the bag's sensor topics.
    """

    def __init__(self, job: Job) -> None:
        self._job, self._tolerance_ns = job, round(job.tolerance * NANOSECONDS)
        with ExitStack() as exit_stack:
            self._bag = bag = exit_stack.enter_context(Bag(job.input_path))
            force_pipeline = job.use_model or job.settings.masks_topic
            outputs = None if force_pipeline else find_recorded_outputs(bag)
            self._outputs = outputs if outputs and outputs.streams else None
            if self._outputs:
                self._settings, streams = job.settings, self._outputs.streams
            else:
                self._settings = resolve_topics(job.settings, bag, job.all_cameras)
                streams = [sensor.stream for sensor in self._settings.sensor_configs]
            streams = filter_by_name(streams, job.sensor_name)
            self._truth = truth = open_ground_truth(job, bag, streams, exit_stack)
            self.label_set = truth.label_set
            if job.get_target_label_set(self.label_set).tree.names != l5.NAMES:
                raise EvaluationError(
                    f"A bag's predictions are in L5 and cannot be scored in '{job.classes}'. Omit ",
                    Option("classes"),
                    ".",
                )
            self._stream = select_scored_stream(streams, bag, truth)
            self._recorded_topic = self._stream.topic if self._outputs else ""
            self._sensor_bag, self._sensor_settings = self._find_sensor_input()
            self._projects_points = truth.is_point_cloud and self._stream.role == CAMERA
            if self._recorded_topic:
                prediction_source = f"recorded {self._recorded_topic}"
            else:
                given_masks = self._sensor_settings.masks_topic or job.settings.masks_topic
                prediction_source = given_masks or "the pipeline"
                if self._stream.is_named:
                    prediction_source += f" of the {self._stream}"
            if self._projects_points:
                prediction_source += ", at the LiDAR points that the camera sees"
            self.summary = InputSummary(
                str(job.input_path), prediction_source, truth.description, warnings=truth.warnings
            )

            # A first pass reads only the stamps, so that the ground truth may be in any order and
            # come from any source.
            topics = [self._sensor_settings.get_sensor().stream.topic]
            records = self._sensor_bag.read_records(topics) if self._sensor_bag else ()
            self._sensor_stamps = list(map(read_stamp, records))
            self._prediction_stamps = (
                self._inspect_recording(self._recorded_topic)
                if self._recorded_topic
                else self._sensor_stamps
            )
            truth_to_frame = pair_by_stamp(
                truth.stamps, self._prediction_stamps, self._tolerance_ns
            )
            self._frame_to_truth = dict(
                sorted((frame, truth_index) for truth_index, frame in truth_to_frame.items())
            )
            self.expected_frame_count = len(truth_to_frame)
            self._exit_stack = exit_stack.pop_all()

    def iterate_frames(self) -> Iterator[Frame]:
        """Yield the frames that have ground truth and a prediction; list the rest in `summary`."""
        truth, scored_indices, path = self._truth, set(), self._bag.path.resolve()
        # `warnav run` gives every output bag the same name, so those are grouped by their parent.
        group = path.parent.name if path.name == BAG_NAME else path.name
        truth_loaders = truth.iterate_loaders(list(self._frame_to_truth.values()))
        predictions = (
            self._read_predictions(self._recorded_topic)
            if self._recorded_topic
            else self._compute_predictions()
        )
        for (frame_index, truth_index), prediction in zip(
            self._frame_to_truth.items(), predictions, strict=True
        ):
            load_truth, truth_record = next(truth_loaders)
            if prediction:
                scored_indices.add(truth_index)
                load_prediction, frame_id = prediction
                header = Header(self._prediction_stamps[frame_index], frame_id)
                load_pair = self._make_pair_loader(
                    load_truth, truth_record, load_prediction, header
                )
                load_image = partial(self._load_image, header.stamp)
                yield Frame(format_stamp(header.stamp), group, header.stamp, load_pair, load_image)

        truth_to_sensor = pair_by_stamp(truth.stamps, self._sensor_stamps, self._tolerance_ns)
        for truth_index, name in enumerate(truth.names):
            if truth_index in scored_indices:
                continue
            if truth_index in truth_to_sensor:
                self.summary.frames_without_prediction.append(name)
            else:
                self.summary.unmatched_truth.append(name)

    def close(self) -> None:
        self._exit_stack.close()

    def _find_sensor_input(self) -> tuple[Bag | None, Settings]:
        """Return the bag with the scored sensor's input, if any, and flat settings for it."""
        if self._recorded_topic:
            bags = [bag for bag in (self._bag, self._truth.bag) if bag]
            return find_recorded_sensor(self._stream, bags, self._settings)
        sensor = self._settings.get_sensor(self._stream.sensor_name)
        return self._bag, self._settings.isolate_sensor(sensor)

    def _inspect_recording(self, topic: str) -> list[int]:
        """Store the timing and provenance of `topic` in `summary`, and return its stamps (ns)."""
        statistics = RecordingStatistics()
        for record in self._bag.read_records([topic]):
            statistics.add_record(record)
        provenance_message = self._bag.read_first_message(PROVENANCE_TOPIC)
        self.summary.recording = statistics.compute_summary(is_live=provenance_message is None)
        if provenance_message:
            with suppress(ValueError, KeyError, TypeError, AttributeError):
                provenance = json.loads(provenance_message.data)
                model, settings = provenance["model"], provenance["settings"]
                self.summary.model, self.summary.settings = model, settings
        return statistics.stamps

    def _read_predictions(self, topic: str) -> Iterator[Prediction]:
        """Yield the recorded prediction of each labelled frame, then score recorded costmaps."""
        label_set = find_label_set(self._job.prediction_labels or "l5")
        lookup_table = build_lookup_table(label_set, find_label_set("l5"))

        def load_prediction(record: Record) -> Array:
            return apply_lookup_table(read_class_indices(record, label_set), lookup_table)

        for record in read_records_by_index(self._bag, topic, list(self._frame_to_truth)):
            frame_id = deserialize_record(record).header.frame_id if self._projects_points else ""
            yield partial(load_prediction, record), frame_id
        if self._outputs and (costmap_topic := self._outputs.costmap_topic):
            stamps = [read_stamp(record) for record in self._bag.read_records([costmap_topic])]
            # Several sensors publish costmaps with one stamp, and only the last is complete. The
            # others get the stamp -1, which matches no ground truth.
            stamps = [
                -1 if stamp == next_stamp else stamp
                for stamp, next_stamp in pairwise([*stamps, -1])
            ]
            if scorer := self._create_costmap_scorer(stamps):
                for index, record in enumerate(self._bag.read_records([costmap_topic])):
                    scorer.add_costmap(index, deserialize_record(record))
                self._store_costmap_counts(scorer)

    def _compute_predictions(self) -> Iterator[Prediction]:
        """Run the pipeline, and yield its prediction for each labelled frame."""
        errors_by_class: dict[type, WarnavError | None] = {}
        with closing(BagReplay(self._bag, self._settings)) as replay:
            for result in self._run_pipeline(replay):
                if labeled_frame := result.labeled_frame:
                    yield partial(_get_labels, labeled_frame), result.header.frame_id
                else:
                    errors_by_class.setdefault(type(result.error), result.error)
                    yield None
            self.summary.model = describe_models(self._sort_networks(replay.pipeline))
            self.summary.warnings += replay.list_sensor_warnings()
        self.summary.settings = self._settings.model_dump()
        self.summary.warnings += [
            f"A labelled frame gave no result. {error}" for error in errors_by_class.values()
        ]

    def _sort_networks(self, pipeline: Pipeline) -> list[Network]:
        """Put a scored camera's network first, since a result's `adapted_on` is the first's."""
        labelers, stream = pipeline.labelers, self._stream
        scored = (
            labelers.network_by_sensor.get(stream.sensor_name) if stream.role == CAMERA else None
        )
        return sorted(labelers.networks, key=lambda network: network is not scored)

    def _run_pipeline(self, replay: BagReplay) -> Iterator[FrameResult]:
        """Yield the result of each labelled frame, and score the costmaps if they have truth.

        A costmap depends on every earlier frame, so scoring costmaps replays the whole bag. The
        masks of a single stream need only the labelled frames.
        """
        scorer = self._create_costmap_scorer(self._sensor_stamps)
        if not scorer and len(self._settings.streams) == 1:
            yield from replay.label_selected_frames(self._frame_to_truth.keys())
            return
        results = (
            result for result in replay.process_all_frames() if result.stream == self._stream
        )
        for index, result in enumerate(results):
            if scorer:
                grid = None
                if result.costmap:
                    _, spec = next(build_costmap_messages(result.costmap, include_heartbeat=False))
                    grid = spec.build(construct_message)
                scorer.add_costmap(index, grid)
            if index in self._frame_to_truth:
                yield result
        if scorer:
            self._store_costmap_counts(scorer)

    def _create_costmap_scorer(self, stamps: list[int]) -> CostmapScorer | None:
        """Return a scorer for costmaps at `stamps` (ns), or None without truth grids or points."""
        truth_bag = self._truth.bag
        if not truth_bag:
            return None
        topics = [TRUTH_GRID_TOPIC, *list_truth_topics([self._stream], ["points"])]
        topic = next(filter(truth_bag.count_messages, topics), "")
        if not topic:
            return None
        label_set = self.label_set if self._truth.is_point_cloud else find_label_set("l5")
        return CostmapScorer(
            (truth_bag, topic, label_set), stamps, self._tolerance_ns, self._create_geometry()
        )

    def _store_costmap_counts(self, scorer: CostmapScorer) -> None:
        self.summary.costmap_counts = (scorer.frame_count, scorer.cell_counts)
        self.summary.warnings += scorer.warnings

    def _create_geometry(self) -> BagGeometry:
        """Return the geometry in `fixed_frame`, which defaults to the recorded costmaps' frame."""
        settings, topic = self._sensor_settings, self._outputs and self._outputs.costmap_topic
        if topic and settings.fixed_frame == DEFAULT_FIXED_FRAME:
            frame_id = TopicCatalog(self._bag).get_frame_id(topic)
            settings = settings.replace_values({"fixed_frame": frame_id or None})
        bags = dict.fromkeys([self._bag, self._truth.bag or self._bag])
        return BagGeometry(list(bags), settings)

    @cached_property
    def _geometry(self) -> BagGeometry:
        return self._create_geometry()

    def _make_pair_loader(
        self,
        load_truth: LabelLoader,
        truth_record: Record | None,
        load_prediction: LabelLoader,
        header: Header,
    ) -> Callable[[], tuple[Array, Array]]:
        """Return a loader of (ground truth, prediction) for the frame with `header`.

        If a camera is scored against labelled points, the pair has one element for each point
        that is visible in the image.
        """
        if not self._projects_points:
            return lambda: (load_truth(), load_prediction())
        if not truth_record or truth_record.topic.message_type != POINT_CLOUD_TYPE:
            raise EvaluationError(
                "To score a camera against labelled points, the ground truth must be a bag, "
                f"not {self._truth.description}."
            )
        points = self._geometry.read_truth_points(deserialize_record(truth_record))
        visible_indices, labels = self._geometry.sample_mask(points, load_prediction(), header)
        return lambda: (load_truth()[visible_indices], labels)

    def _load_image(self, stamp_ns: int) -> Pixels | None:
        """Return the camera image at `stamp_ns`, or None if there is none or it is unreadable."""
        matches = pair_by_stamp([stamp_ns], self._sensor_stamps, self._tolerance_ns)
        bag, settings = self._sensor_bag, self._sensor_settings
        if not (matches and bag) or settings.masks_topic or self._stream.role == LIDAR:
            return None
        with suppress(WarnavError):
            records = read_records_by_index(bag, settings.image_topic, [matches[0]])
            return decode_image(deserialize_record(next(records)))
        return None


def _get_labels(labeled_frame: LabeledFrame) -> Pixels:
    """Return the L5 label of each point of the input cloud, or of each pixel of the image."""
    return (
        labeled_frame.point_labels if isinstance(labeled_frame, LabeledScan) else labeled_frame.mask
    )
