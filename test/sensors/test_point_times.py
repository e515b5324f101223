import numpy as np
import pytest
from messages import START_SECONDS, build_message, make_stamp

from warnav_perception.errors import InvalidDataError
from warnav_perception.messages import Header
from warnav_perception.sensors.clouds import Cloud, decode_cloud
from warnav_perception.sensors.frames import LidarFrame
from warnav_perception.sensors.message_builders import build_cloud_message

POINTS = np.random.default_rng(0).uniform(1, 9, (200, 3)).astype(np.float32)
OFFSETS = np.random.default_rng(0).permutation(np.linspace(0, 0.1, len(POINTS)))  # s
OFFSETS_NS = np.round(OFFSETS * 1e9).astype(np.uint32)
STAMP_NS = make_stamp(0)


def decode_times(points=POINTS, stamp_ns=STAMP_NS, **fields):
    spec = build_cloud_message(Header(stamp_ns, "lidar"), points, **fields)
    return decode_cloud(build_message(spec)).times


@pytest.mark.parametrize(
    ("field", "values", "start_time"),
    [
        pytest.param("time", np.float32(OFFSETS), 0, id="velodyne_first_packet"),
        pytest.param("time", np.float32(OFFSETS - 0.099), -0.099, id="velodyne_last_packet"),
        pytest.param("t", OFFSETS_NS, 0, id="ouster"),
        pytest.param("t", OFFSETS_NS + 150_000_000, 0.15, id="cropped_slow_sweep"),
        pytest.param("timestamp", START_SECONDS + OFFSETS, 0, id="hesai"),
        pytest.param("timestamp", START_SECONDS - 0.1 + OFFSETS, -0.1, id="robosense"),
        pytest.param("timestamp", STAMP_NS + OFFSETS * 1e9, 0, id="livox_2"),
        pytest.param("offset_time", OFFSETS_NS, 0, id="livox_custom"),
        pytest.param("time_stamp", OFFSETS_NS, 0, id="nebula"),
        pytest.param("timestamp", np.uint64(STAMP_NS) + np.uint64(OFFSETS_NS), 0, id="uint64"),
        pytest.param("t", np.int32(OFFSETS_NS) - 10**8, -0.1, id="negative_integers"),
        pytest.param("timestamp", 4321 + OFFSETS, -0.05, id="clock_since_power_on"),
        pytest.param("timestamp", START_SECONDS + 37 + OFFSETS, -0.05, id="tai_clock"),
    ],
)
def test_driver_times_become_seconds_after_stamp(field, values, start_time):
    times = decode_times(**{field: values})
    assert times.dtype == np.float32
    np.testing.assert_allclose(times, start_time + OFFSETS, atol=2e-6)


@pytest.mark.parametrize("stamp_ns", [0, 50_000_000, 200_000_000, 10**10])
@pytest.mark.parametrize("is_absolute", [False, True])
def test_times_are_correct_at_start_of_simulation(stamp_ns, is_absolute):
    times = decode_times(stamp_ns=stamp_ns, time=OFFSETS + is_absolute * stamp_ns / 1e9)
    np.testing.assert_allclose(times, OFFSETS, atol=1e-6)


@pytest.mark.parametrize(
    "values",
    [
        pytest.param(np.zeros(200, np.uint32), id="zero"),
        pytest.param(np.full(200, 1.7e9), id="constant"),
        pytest.param(np.append(OFFSETS[1:], np.nan), id="nan"),
        pytest.param(np.append(OFFSETS[1:], np.inf), id="infinite"),
        pytest.param(np.full(200, np.inf), id="all_infinite"),
        pytest.param(np.float32(OFFSETS * 1e3), id="milliseconds"),
        pytest.param(OFFSETS_NS // 1000, id="microseconds"),
        pytest.param(np.maximum(OFFSETS_NS, 87_000_000) - 87_000_000, id="clamped"),
        pytest.param(OFFSETS * 10, id="fraction_of_sweep"),
        pytest.param((OFFSETS + 3599.95) % 3600, id="hour_rollover"),
        pytest.param(np.float32(OFFSETS + 1e6), id="quantized"),
        pytest.param(np.float32(np.sign(OFFSETS - 0.05) * 3e38), id="overflowing"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_implausible_times_are_ignored(values):
    assert decode_times(time=values) is None


@pytest.mark.parametrize("missing_point", [0, np.nan])
@pytest.mark.parametrize("missing_time", [0, np.nan])
def test_time_of_missing_return_is_ignored(missing_point, missing_time):
    points, values = POINTS.copy(), START_SECONDS + OFFSETS
    points[:20], values[:20] = missing_point, missing_time
    times = decode_times(points, timestamp=values)
    assert np.isfinite(times).all()
    np.testing.assert_allclose(times[20:], OFFSETS[20:], atol=1e-6)


def test_unusable_time_field_does_not_reject_cloud():
    assert decode_times() is None
    assert decode_times(POINTS[:0], t=OFFSETS_NS[:0]) is None
    message = build_message(build_cloud_message(Header(STAMP_NS, "lidar"), POINTS, t=OFFSETS_NS))
    message.fields[-1].offset = 999
    assert decode_cloud(message).times is None
    times = decode_times(time=np.zeros(200), t=OFFSETS_NS)
    np.testing.assert_allclose(times, OFFSETS, atol=1e-6)


@pytest.mark.parametrize(
    "times", [OFFSETS[1:], list(OFFSETS), OFFSETS_NS, OFFSETS + START_SECONDS, OFFSETS * np.nan]
)
def test_frame_rejects_invalid_times(times):
    with pytest.raises(InvalidDataError, match="times must"):
        LidarFrame(stamp_ns=0, cloud=Cloud(POINTS, times=times))


@pytest.mark.parametrize("twist", [np.zeros(3), [0] * 6, np.full(6, np.nan)])
def test_frame_rejects_invalid_twist(twist):
    with pytest.raises(InvalidDataError, match="twist must"):
        LidarFrame(stamp_ns=0, cloud=Cloud(POINTS), twist=twist)
