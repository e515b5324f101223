"""The entry point to mapping: keeps one terrain map consistent with the sensors and odometry."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from warnav_perception.arrays import Array, Pixels, Pose
from warnav_perception.errors import SensorFrameError, StaleFrameError
from warnav_perception.geometry.sensor_pose import SENSOR_FRAME_ADVICE, CameraPose, SensorPose
from warnav_perception.geometry.transforms import transform_points
from warnav_perception.labels import l5
from warnav_perception.mapping.camera.measured_ground import MeasuredGround
from warnav_perception.mapping.camera.projection import CameraProjector
from warnav_perception.mapping.costs import compute_costs
from warnav_perception.mapping.grid import Costmap, GridGeometry
from warnav_perception.mapping.odometry import Discontinuity, JumpDetector
from warnav_perception.mapping.ranging.coverage import Coverage
from warnav_perception.mapping.ranging.observation import ScanInput
from warnav_perception.mapping.terrain import Terrain, extract_terrain
from warnav_perception.mapping.terrain_map import TerrainMap
from warnav_perception.messages import NANOSECONDS, Header
from warnav_perception.sensors.ranging.beam_history import SKIPPED, BeamHistory
from warnav_perception.sensors.ranging.scan import MIN_SENSOR_HEIGHT, Scan
from warnav_perception.sensors.segmentation import Segmentation
from warnav_perception.settings import CAMERA, LIDAR, MapConfig, Stream

log = logging.getLogger(__name__)

MAX_REORDERING_NS = NANOSECONDS // 2  # a stamp further back than this means a restarted clock


class Mapper:
    """Adds the labeled images and scans of all sensors to one map, and builds its costmaps."""

    def __init__(self, config: MapConfig) -> None:
        self._config = config
        self._projectors: dict[Stream, CameraProjector] = defaultdict(
            partial(CameraProjector, config)
        )
        self._beam_histories: dict[Stream, BeamHistory] = defaultdict(BeamHistory)
        self._sensor_positions: dict[Stream, Array] = {}  # x, y and z in the ground frame
        self._last_costmap: Costmap | None = None
        self._reset_state()

    def add_image(
        self, stream: Stream, segmentation: Segmentation, camera_pose: CameraPose, stamp_ns: int
    ) -> None:
        """Project a camera frame onto the measured ground, or else a plane, and add it."""
        self._check_frame(stream, camera_pose, stamp_ns)

        def update_map(terrain: TerrainMap, source: int, now: float) -> None:
            observation = self._projectors[stream].project_segmentation(
                segmentation, camera_pose, terrain.geometry, self._get_measured_ground(stamp_ns)
            )
            if self._is_waiting_for_scan(now):
                observation = observation.remove_ground()
            is_working = np.zeros(256, np.uint8)
            is_working[: len(self._sensor_positions)] = [
                self.is_recent(other_stream, stamp_ns) for other_stream in self._sensor_positions
            ]
            terrain.add_image(observation, source, is_working, now)

        self._apply_update(stream, camera_pose, stamp_ns, update_map)

    def add_scan(
        self,
        stream: Stream,
        scan: Scan,
        labels: Pixels,
        sensor_pose: SensorPose,
        stamp_ns: int,
        camera_labels: Pixels | None = None,
        sensor_range: float = math.inf,
    ) -> None:
        """Add a LiDAR or depth scan, up to `sensor_range` (m).

        `labels` has one L5 class id per return. So has `camera_labels`, with IGNORE for a return
        that no camera sees.
        """
        is_lidar = stream.role == LIDAR
        sensor_height = max(abs(sensor_pose.extrinsics[2, 3]), -scan.wheel_level)
        if is_lidar and sensor_height < MIN_SENSOR_HEIGHT:
            raise SensorFrameError(f"The cloud's origin is on the ground. {SENSOR_FRAME_ADVICE}")
        self._check_frame(stream, sensor_pose, stamp_ns)
        if self._terrain and not self._get_measured_ground(stamp_ns):
            self._terrain.forget_ground(cameras_only=True)  # they had to assume a plane
        max_range = float(min(self._config.grid.max_range, sensor_range))
        coverage = Coverage.from_scan(scan, sensor_pose.get_scan_pose(scan.rotation), max_range)
        self._coverages[stream] = coverage
        history = self._beam_histories[stream]
        absences = history.add_scan(scan)
        if not is_lidar:  # a pixel without depth shows no hole
            absences = absences.clip(max=SKIPPED)
        scan_input = ScanInput(
            scan,
            labels,
            np.full_like(labels, l5.IGNORE) if camera_labels is None else camera_labels,
            absences,
            history.max_elevation,
            self._jump_detectors[stream].stationary_duration,
            coverage,
        )
        self._apply_update(
            stream,
            sensor_pose,
            stamp_ns,
            lambda terrain, source, now: terrain.add_scan(scan_input, source, now),
        )

    def is_recent(self, stream: Stream, stamp_ns: int) -> bool:
        """Return whether the last frame of `stream` is within `sensor_timeout` of `stamp_ns`."""
        timeout_ns = self._config.sensor_timeout * NANOSECONDS
        return stream in self._stamps and abs(stamp_ns - self._stamps[stream]) <= timeout_ns

    def build_costmap(self, ground_pose: Pose) -> Costmap:
        """Return the costmap at the stamp of the newest frame of any sensor."""
        assert self._terrain
        header = Header(max(self._stamps.values()), self._config.frames.fixed_frame)
        cells = compute_costs(self._terrain, self._config, self._get_time(header.stamp))
        self._last_costmap = Costmap(header, self._terrain.geometry, cells, ground_pose)
        return self._last_costmap

    def build_aged_costmap(self, stamp_ns: int) -> Costmap | None:
        """Return the last costmap aged to `stamp_ns`, or None unless there is an earlier one."""
        costmap = self._last_costmap
        if costmap is None or self._terrain is None or stamp_ns <= costmap.header.stamp:
            return None
        cells = compute_costs(self._terrain, self._config, self._get_time(stamp_ns))
        return replace(costmap, header=replace(costmap.header, stamp=stamp_ns), cells=cells)

    def build_terrain(self) -> Terrain | None:
        """Return a copy of the layers behind the last costmap, or None if there is none."""
        if self._last_costmap is None or self._terrain is None:
            return None
        header = self._last_costmap.header
        return extract_terrain(
            self._terrain, header, self._config.memory, self._get_time(header.stamp)
        )

    def _reset_state(self) -> None:
        self._terrain: TerrainMap | None = None
        self._start_ns = 0
        self._stamps: dict[Stream, int] = {}
        self._coverages: dict[Stream, Coverage] = {}
        self._last_updates: dict[Stream, Callable[[TerrainMap, int, float], None]] = {}
        self._jump_detectors: dict[Stream, JumpDetector] = defaultdict(JumpDetector)
        self._last_costmap = None
        for projector in self._projectors.values():
            projector.reset_path()

    def _get_time(self, stamp_ns: int) -> float:
        return (stamp_ns - self._start_ns) / NANOSECONDS

    def _get_measured_ground(self, stamp_ns: int) -> MeasuredGround | None:
        """Return the terrain that range sensors measured, or None unless one is working."""
        coverages = [
            coverage
            for stream, coverage in self._coverages.items()
            if self.is_recent(stream, stamp_ns)
        ]
        if not (coverages and self._terrain and (layers := self._terrain.range_layers)):
            return None
        height = float(self._config.vehicle.vegetation_height)
        return MeasuredGround(
            self._terrain.geometry, layers.elevation, layers.occupancy, coverages, height
        )

    def _is_waiting_for_scan(self, now: float) -> bool:
        """Return whether a LiDAR's first scan is still due. Until then, no camera frees ground."""
        config = self._config
        return config.has_lidar and not self._coverages and now <= config.sensor_timeout

    def _check_frame(self, stream: Stream, sensor_pose: SensorPose, stamp_ns: int) -> None:
        """Reject a stale frame, and discard what a discontinuity in its pose makes invalid."""
        if stream in self._stamps and 0 <= self._stamps[stream] - stamp_ns < MAX_REORDERING_NS:
            # A repeated or late frame is no new observation, and does not show a working sensor.
            raise StaleFrameError(
                f"The frames' stamps do not advance: the {stream.role}'s stamp {stamp_ns} ns is "
                f"not after its previous stamp {self._stamps[stream]} ns. Check the driver and "
                "clock."
            )
        detector = self._jump_detectors[stream]
        discontinuity = detector.detect_discontinuity(stamp_ns, sensor_pose.ground_pose)
        if discontinuity is Discontinuity.JUMP:
            log.warning(
                "%sTime or odometry jumped, so the costmap starts afresh.", stream.message_prefix
            )
            self._reset_state()
            self._jump_detectors[stream] = detector
        elif discontinuity is Discontinuity.SLIP and self._terrain:
            self._terrain.forget_ground()

    def _apply_update(
        self,
        stream: Stream,
        sensor_pose: SensorPose,
        stamp_ns: int,
        update_map: Callable[[TerrainMap, int, float], None],
    ) -> None:
        """Center the map on the sensor, and call `update_map` with the stream's index and time."""
        geometry = self._center_grid(stream, sensor_pose)
        if not self._stamps:
            self._start_ns = stamp_ns
        updates = {stream: update_map}
        if not self._config.frames.has_odometry:
            # Only the newest frame of each stream is still correctly positioned, so the map is
            # rebuilt from those. Scans go first, since images are projected onto them.
            recent = filter(
                lambda item: self.is_recent(item[0], stamp_ns), self._last_updates.items()
            )
            self._terrain, updates = None, dict(recent) | updates
        if self._terrain is None:
            self._terrain = TerrainMap(self._config, geometry)
        elif geometry != self._terrain.geometry:
            self._terrain.move_grid(geometry)
            self._last_costmap = None
        for updated_stream in sorted(updates, key=lambda stream: stream.role == CAMERA):
            source = list(self._sensor_positions).index(updated_stream)
            updates[updated_stream](self._terrain, source, self._get_time(stamp_ns))
            if updated_stream == stream:
                self._stamps[stream] = stamp_ns
        if not self._config.frames.has_odometry:
            self._last_updates = updates

    def _center_grid(self, stream: Stream, sensor_pose: SensorPose) -> GridGeometry:
        """Return the map's geometry, or a new one if the sensor has left its center."""
        ground_pose, sensor_position = sensor_pose.ground_pose, sensor_pose.extrinsics[:3, 3]
        self._sensor_positions[stream] = sensor_position
        position = transform_points(sensor_position, ground_pose)[:2]
        if self._terrain and self._terrain.geometry.is_centered_on(position):
            return self._terrain.geometry
        # With the mean position, the sensors at both ends of a long vehicle agree on the center.
        mean_position = np.mean(list(self._sensor_positions.values()), axis=0)
        center = transform_points(mean_position, ground_pose)[:2]
        return GridGeometry.from_center(center, self._config.grid)
