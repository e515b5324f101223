"""A robot that maps synthetic scans, with labels that do not come from a network."""

import numpy as np
from scans import FLAT_TERRAIN, Lidar
from scipy.spatial.transform import Rotation

from warnav_perception.geometry.sensor_pose import SensorPose
from warnav_perception.geometry.transforms import make_pose
from warnav_perception.labels import l5
from warnav_perception.mapping.mapper import Mapper
from warnav_perception.sensors.clouds import Cloud
from warnav_perception.sensors.ranging.scan import Scan
from warnav_perception.settings import Settings

SCAN_PERIOD = 0.1  # s
# Ring counts and fields of view (degrees) of common LiDARs. The last is non-repeating.
BEAM_PATTERNS = (
    (16, (-15, 15)),
    (32, (-25, 15)),
    (64, (-25, 3)),
    (32, (-22.5, 22.5)),
    (128, (-22.5, 22.5)),
    (32, (-45, 45)),
    (40, (-25, 20)),
)


def sample_lidar(seed, heights=(0.6, 1.6)):
    """Return a LiDAR and a generator. Consecutive seeds cycle through BEAM_PATTERNS."""
    rng, index = np.random.default_rng(seed), seed % len(BEAM_PATTERNS)
    pitch = rng.choice([0, 0, rng.uniform(0, 15)])
    lidar = Lidar(
        *BEAM_PATTERNS[index],
        height=rng.uniform(*heights),
        rotation=Rotation.from_euler("zy", [rng.uniform(0, 360), pitch], degrees=True),
        scattered=index == len(BEAM_PATTERNS) - 1,
        column_count=int(rng.choice([900, 1024])),
    )
    return lidar, rng


def is_low_cost(costs):
    return (costs >= 0) & (costs <= 50)


class LidarDrive:
    """Unless `use_true_labels`, every return is labeled road, so geometry alone must decide."""

    def __init__(self, lidar, use_true_labels=False, **settings):
        self.lidar, self.use_true_labels = lidar, use_true_labels
        self.settings = Settings(**settings)
        self.mapper, self.frame_count = Mapper(self.settings.map_config), 0
        self.extrinsics = make_pose((0, 0, lidar.height), lidar.rotation.as_quat())

    def observe_scene(
        self,
        objects=(),
        terrain=FLAT_TERRAIN,
        x=0.0,
        edit_points=None,
        odometry_error=None,
        camera_label=None,
    ):
        """Map one scan from a robot that stands on `terrain` at `x`, and return the costmap.

        `edit_points` changes the points (N x 3, in the sensor's frame) in place. The reported pose
        is `odometry_error` times the true one. A camera gives every return `camera_label`.
        """
        rear, front = terrain(np.array([x - 0.4, x + 0.4]), np.zeros(2))
        pitch = Rotation.from_euler("y", np.arctan2(rear - front, 0.8))
        pose = make_pose((x, 0, (rear + front) / 2), pitch.as_quat())
        points, truth = self.lidar.simulate_scan(objects, terrain, seed=self.frame_count, pose=pose)
        if edit_points:
            edit_points(points)
        pose = pose if odometry_error is None else odometry_error @ pose
        return self.map_cloud(Cloud(points), pose, truth, camera_label=camera_label)

    def map_cloud(self, cloud, pose, truth=None, twist=None, camera_label=None):
        self.frame_count += 1
        scan = Scan(cloud, self.settings, self.extrinsics, twist)
        labels = np.full(len(scan.cloud_indices), l5.ROAD, np.uint8)
        labels = truth[scan.cloud_indices] if self.use_true_labels else labels
        self.mapper.add_scan(
            self.settings.get_lidar().stream,
            scan,
            scan.apply_geometric_limits(labels),
            SensorPose(self.extrinsics, pose),
            round(self.frame_count * SCAN_PERIOD * 1e9),
            None if camera_label is None else np.full_like(labels, camera_label),
        )
        return self.mapper.build_costmap(pose)

    def approach_scene(self, *scene, end_x=2.0, speed=4.0, **options):
        """Map scans from x = 0 up to `end_x`, and return the last costmap."""
        return list(self.iterate_approach(*scene, end_x=end_x, speed=speed, **options))[-1][1]

    def iterate_approach(self, *scene, end_x, speed, **options):
        """Yield x and the costmap of each scan from x = 0 up to `end_x`, at `speed` (m/s)."""
        for x in np.arange(0, end_x, speed * SCAN_PERIOD):
            yield x, self.observe_scene(*scene, x=x, **options)
