import messages
import numpy as np
import pytest
from messages import build_message, make_stamp, make_transform
from scipy.linalg import expm
from scipy.spatial.transform import Rotation

from warnav_perception.bags.discovery import resolve_topics
from warnav_perception.bags.reader import Bag
from warnav_perception.bags.rig_loading import load_initial_rig
from warnav_perception.geometry.sensor_rig import SensorRig
from warnav_perception.geometry.transforms import make_pose
from warnav_perception.messages import Header, read_header
from warnav_perception.sensors.frame_decoding import decode_lidar_frame
from warnav_perception.sensors.message_builders import build_cloud_message
from warnav_perception.settings import FrameConfig, Settings

TWIST = np.array([5.0, 0.3, 0.1, 0.05, -0.1, 1.0])
START_POSE = make_pose((40, -7, 2), Rotation.from_euler("z", 2).as_quat())
SWEEP_TIMES = np.linspace(0, 0.1, 10, dtype=np.float32)


def compute_pose(seconds):
    """Return the ground frame's pose after `seconds` at TWIST."""
    generator = np.zeros((4, 4))
    generator[:3, :3], generator[:3, 3] = np.cross(np.eye(3), TWIST[3:]), TWIST[:3]
    return START_POSE @ expm(generator * seconds)


def make_rig(get_pose=compute_pose, rate=50, use_topic=False, **config):
    """Return a rig with odometry from 0 to 2 s. `get_pose(seconds)` is the ground frame's pose."""
    rig = SensorRig(FrameConfig(**config))
    for seconds in np.linspace(0, 2, 2 * rate + 1):
        pose = get_pose(seconds) @ make_pose((0, 0, rig.config.ground_offset))
        translation, rotation = pose[:3, 3], Rotation.from_matrix(pose[:3, :3])
        if use_topic:
            odometry = messages.make_odometry_message(seconds, translation, rotation)
            rig.add_odometry(build_message(odometry), 0)
        else:
            transform = make_transform("odom", "base_link", translation, rotation, seconds)
            rig.transforms.add_message(build_message(transform), False, 0)
    return rig


def decode_twist(rig, seconds, times=SWEEP_TIMES):
    header, fields = Header(make_stamp(seconds), "lidar"), {} if times is None else {"time": times}
    message = build_message(build_cloud_message(header, np.ones((10, 3)), **fields))
    return decode_lidar_frame(Settings().get_lidar(), message, header.stamp, rig).twist


@pytest.mark.parametrize("use_topic", [False, True])
@pytest.mark.parametrize("config", [{}, {"fixed_frame": "base_link"}, {"ground_offset": 0.8}])
@pytest.mark.parametrize("seconds", [0.0, 1.0, 1.96, 2.1])
def test_twist_is_velocity_of_ground_frame(seconds, config, use_topic):
    rig = make_rig(use_topic=use_topic, **config)
    np.testing.assert_allclose(decode_twist(rig, seconds), TWIST, atol=1e-3)


def test_twist_is_averaged_over_sweep():
    rig = make_rig(lambda seconds: make_pose((4 * seconds**2, 0, 0)))  # the speed is 8 m/s^2 x time
    assert decode_twist(rig, 1.0)[0] == pytest.approx(8 * 1.05, abs=1e-3)
    assert decode_twist(rig, 1.0, SWEEP_TIMES - 0.1)[0] == pytest.approx(8 * 0.95, abs=1e-3)
    assert decode_twist(rig, 2.0)[0] == pytest.approx(8 * 1.95, abs=1e-3)


def test_twist_needs_times_and_recent_odometry():
    assert decode_twist(make_rig(), 1.0, times=None) is None
    assert decode_twist(make_rig(), 5.0) is None
    for fixed_frame in ("odom", "base_link"):
        assert decode_twist(SensorRig(FrameConfig(fixed_frame=fixed_frame)), 1.0) is None


@pytest.mark.parametrize("rate", [10, 50])
@pytest.mark.parametrize(
    "jump", [make_pose((0, 1, 0)), make_pose((500, 0, 0)), make_pose((0, 0, 0), (0, 0, 1, 1))]
)
def test_odometry_jump_gives_no_absurd_twist(jump, rate):
    rig = make_rig(lambda t: (jump if t > 1.001 else np.eye(4)) @ compute_pose(t), rate)
    for seconds in np.arange(0.5, 1.9, 0.01):
        twist = decode_twist(rig, seconds)
        if 0.9 < seconds < 1.1:
            assert twist is None or np.linalg.norm(twist - TWIST) < 2.6
        else:
            np.testing.assert_allclose(twist, TWIST, atol=0.1)


def test_pose_shortly_before_first_odometry_message_is_extrapolated():
    pose = make_rig(use_topic=True).get_ground_pose(make_stamp(-0.12))
    np.testing.assert_allclose(pose, compute_pose(-0.12), atol=1e-6)


def test_real_ouster_sweep_has_times_and_twist_of_wheel_odometry(data):
    path = data / "drives/husky_benches.mcap"
    with Bag(path) as bag:
        settings = resolve_topics(Settings(), bag)
        rig = load_initial_rig(bag, settings)
    scans = messages.read_topic(path, settings.points_topic)[1:]
    estimated, reported = [], []
    for odometry in messages.read_topic(path, settings.odometry_topic):
        rig.add_odometry(odometry, 0)
        if scans and read_header(odometry).stamp > read_header(scans[0]).stamp + 10**8:
            scan = scans.pop(0)
            frame = decode_lidar_frame(settings.get_lidar(), scan, read_header(scan).stamp, rig)
            if frame.cloud.times is not None:
                assert np.ptp(frame.cloud.times) == pytest.approx(0.1, abs=0.005)
                estimated.append(frame.twist[[0, 5]])
                reported.append((odometry.twist.twist.linear.x, odometry.twist.twist.angular.z))
    assert len(estimated) == 58, "the driver clamped the times of one of the 59 sweeps"
    assert (np.abs(reported).max(0) > 0.5).all()
    # The reported velocity lags the poses while the robot accelerates.
    np.testing.assert_allclose(estimated, reported, atol=0.3)
