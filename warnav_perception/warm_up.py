"""Compiles or loads the kernels at start-up, so that the first real frame is not delayed."""

import logging
from functools import cache

import numpy as np
from numba.core import event

from warnav_perception.geometry.camera_model import Camera
from warnav_perception.geometry.sensor_pose import CameraPose, SensorPose
from warnav_perception.geometry.transforms import make_optical_pose, make_pose
from warnav_perception.inference.lidar import label_points
from warnav_perception.labels import l5
from warnav_perception.mapping.mapper import Mapper
from warnav_perception.messages import NANOSECONDS
from warnav_perception.sensors.clouds import Cloud
from warnav_perception.sensors.ranging.range_image import COLUMNS, ROWS
from warnav_perception.sensors.ranging.scan import Scan
from warnav_perception.sensors.segmentation import Segmentation
from warnav_perception.settings import Settings

log = logging.getLogger(__name__)

FRAME_COUNT = 4  # enough for parallax


class _CompilationNotice(event.Listener):  # type: ignore[misc]
    """Explains the delay, once, if a kernel is not in the cache."""

    is_logged = False

    def on_start(self, _: object) -> None:
        if not self.is_logged:
            log.info("Compiling the mapping kernels. This is done once, and can take a minute.")
            self.is_logged = True

    def on_end(self, _: object) -> None:
        pass


@cache
def warm_up_kernels(has_camera: bool, has_range_sensor: bool) -> None:
    """Map a few tiny synthetic frames of these kinds of sensor."""
    settings = Settings(max_range=3, resolution=0.5)
    with event.install_listener("numba:compile", _CompilationNotice()):
        if has_camera:
            mapper = Mapper(settings.map_config)
            for index in range(FRAME_COUNT):
                _add_image(mapper, settings, index)
        if has_range_sensor:
            mapper = Mapper(settings.map_config)
            for index in range(2 if has_camera else 1):
                _add_scan(mapper, settings, index)
                if has_camera:
                    _add_image(mapper, settings, index)


def _add_image(mapper: Mapper, settings: Settings, index: int) -> None:
    labels = np.repeat(np.array([l5.BACKGROUND, l5.ROAD], np.uint8), 128).reshape(16, 16)
    camera = Camera.from_field_of_view((16, 16), 90)
    pose = CameraPose(make_optical_pose(0, 1, 0.5), make_pose((index / 2, 0, 0)), camera)
    stream, stamp_ns = settings.get_camera().stream, index * NANOSECONDS
    mapper.add_image(stream, Segmentation.from_mask(labels), pose, stamp_ns)


def _add_scan(mapper: Mapper, settings: Settings, index: int) -> None:
    points = np.mgrid[-2:2:0.25, -2:2:0.25, -1:0].reshape(3, -1).T
    pose = SensorPose(make_pose((0, 0, 1)), make_pose((index / 2, 0, 0)))
    scan = Scan(Cloud(points, times=np.zeros(len(points))), settings, pose.extrinsics, np.zeros(6))
    labels = label_points(scan, np.full((ROWS, COLUMNS), l5.ROAD, np.uint8))
    mapper.add_scan(settings.get_lidar().stream, scan, labels, pose, index * NANOSECONDS, labels)
    mapper.build_costmap(pose.ground_pose)
