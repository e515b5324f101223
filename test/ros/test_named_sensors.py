"""The node with several named cameras and LiDARs, under real rclpy and DDS."""

import itertools

import messages
import pytest
import rigs
from messages import read_topic
from rigs import CAMERAS, LIDARS, TOPICS

from warnav_perception.messages import read_header

pytest.importorskip("rclpy", reason="needs ROS 2: .ci/install-ros")

from diagnostic_msgs.msg import DiagnosticStatus
from rcl_interfaces.srv import GetParameters, SetParameters
from rclpy.parameter import Parameter
from ros.harness import LATCHED

HEARTBEAT_TIMEOUT = 2.0  # s; long enough for every sensor's turn on a busy machine
CYCLE_PERIOD = 1.0  # s between the stamps of two cycles, once the drive has ended
MAX_CYCLE_COUNT = 1000


class RigFeed:
    """Publishes the rig's frames one at a time. There is no /clock, so no frame is late."""

    def __init__(self, start_node, config_path, names):
        self.harness = harness = start_node("--params-file", config_path, use_sim_time=True)
        self.names, self._cycle_times = names, itertools.count(1.0, CYCLE_PERIOD)
        self.outputs = [f"{name}/{'mask' if name in CAMERAS else 'points'}" for name in names]
        harness.subscribe_outputs("costmap", "heartbeat", *self.outputs)

    def publish_drive(self, entries):
        # DDS does not order messages across topics, so all that the frames need goes first.
        for topic, _, message in entries:
            if topic not in TOPICS.values():
                self.harness.publish_message(topic, message, None if topic == "/tf" else LATCHED)
        self.harness.spin_for(0.5)
        self._publish_frames([entry for entry in entries if entry[0] in TOPICS.values()])

    def publish_cycles_until(self, condition, names):
        """Publish cycles of `names` until `condition()` is true. Return the last cycle's stamp."""
        for seconds in itertools.islice(self._cycle_times, MAX_CYCLE_COUNT):
            self._publish_frames(rigs.make_cycle_entries(seconds, 0.4, names))
            self.harness.spin_for(0.05)
            if condition():
                return messages.make_stamp(seconds)
        raise AssertionError(self.harness.received["diagnostics"][-1])

    def get_levels(self):
        """Return the latest level of each status: the node's under "", and each sensor's."""
        statuses = self.harness.received["diagnostics"][-1].status
        return {status.name.partition(": ")[2]: status.level for status in statuses}

    def get_last_stamp(self, output):
        received = self.harness.received[output]
        return read_header(received[-1]).stamp if received else 0

    def _publish_frames(self, entries):
        for topic, seconds, message in entries:
            self.harness.publish_message(topic, message)
            stamp_ns = messages.make_stamp(seconds) * (topic != "/tf")
            self.harness.wait_until(
                lambda stamp_ns=stamp_ns: self.get_last_stamp("costmap") >= stamp_ns
            )


def assert_sensor_loss_is_reported(feed, lost_name, expected_level):
    """Stop `lost_name`, assert the heartbeat and the diagnostics, and let the sensor recover."""
    all_ok = dict.fromkeys(("", *feed.names), DiagnosticStatus.OK)
    last_complete_ns = feed.publish_cycles_until(lambda: feed.get_levels() == all_ok, feed.names)
    remaining = [name for name in feed.names if name != lost_name]
    message = f"{lost_name}: The {'camera' if lost_name in CAMERAS else 'LiDAR'} is silent"
    deadline_ns = last_complete_ns + (HEARTBEAT_TIMEOUT + CYCLE_PERIOD) * 1e9

    def is_loss_reported():
        return (
            feed.get_levels() == all_ok | dict.fromkeys(("", lost_name), expected_level)
            and feed.harness.status.message.startswith(message)
            and feed.get_last_stamp("costmap") > deadline_ns + CYCLE_PERIOD * 1e9
        )

    last_partial_ns = feed.publish_cycles_until(is_loss_reported, remaining)
    has_heartbeat = feed.get_last_stamp("heartbeat") > deadline_ns
    assert has_heartbeat == (expected_level == DiagnosticStatus.WARN)
    assert message in feed.harness.log
    recovered_ns = last_partial_ns + CYCLE_PERIOD * 1e9
    feed.publish_cycles_until(lambda: feed.get_last_stamp("heartbeat") >= recovered_ns, feed.names)


@pytest.mark.slow
@pytest.mark.parametrize(
    "lidars",
    [
        pytest.param((), id="cameras"),
        pytest.param(tuple(LIDARS), id="all"),
    ],
)
def test_node_matches_offline_run_and_names_each_lost_sensor(start_node, warnav, tmp_path, lidars):
    names = (*lidars, *CAMERAS)
    config_path = rigs.write_parameter_file(
        tmp_path / "rig.yaml",
        lidars=lidars,
        heartbeat_timeout=HEARTBEAT_TIMEOUT,
        transform_timeout=2,
    )
    feed, entries = RigFeed(start_node, config_path, names), rigs.make_drive_entries(names)
    bag = messages.write_bag(tmp_path / "in", entries)
    assert warnav("run", bag, "--config", config_path, "--out", tmp_path / "out")[0] == 0
    feed.publish_drive(entries)

    def read_contents(outputs):
        return {read_header(message).stamp: bytes(message.data) for message in outputs}

    received = feed.harness.received
    for output in ("costmap", "heartbeat", *feed.outputs):
        expected = read_contents(read_topic(tmp_path / "out/bag", f"/navigability/{output}"))
        feed.harness.wait_until(
            lambda output=output, expected=expected: feed.get_last_stamp(output) == max(expected)
        )
        assert read_contents(received[output]) == expected, output
    rigs.assert_correct_costmap(received["costmap"][-1], names)

    for lost_name in names if lidars else ["rear"]:
        assert_sensor_loss_is_reported(feed, lost_name, DiagnosticStatus.ERROR)
    rear_status = received["diagnostics"][-1].status[2]
    assert (rear_status.name, rear_status.hardware_id) == ("navigability: rear", "/rear/mask")
    assert {pair.key: pair.value for pair in rear_status.values}["camera height (m)"] == "1.40"


@pytest.mark.slow
def test_only_optional_camera_can_be_lost_without_stopping_heartbeat(start_node, tmp_path):
    rear = {"masks_topic": TOPICS["rear"], "heartbeat_when_degraded": True}
    config_path = rigs.write_parameter_file(
        tmp_path / "rig.yaml", lidars=(), heartbeat_timeout=HEARTBEAT_TIMEOUT, rear=rear
    )
    feed = RigFeed(start_node, config_path, tuple(CAMERAS))
    feed.publish_drive(rigs.make_drive_entries(CAMERAS))
    assert_sensor_loss_is_reported(feed, "rear", DiagnosticStatus.WARN)
    assert_sensor_loss_is_reported(feed, "front", DiagnosticStatus.ERROR)


@pytest.mark.slow
def test_cameras_on_different_clocks_get_no_heartbeat_and_are_named(start_node, tmp_path):
    config_path = rigs.write_parameter_file(
        tmp_path / "rig.yaml",
        lidars=(),
        heartbeat_timeout=HEARTBEAT_TIMEOUT,
        fixed_frame="base_link",
    )
    feed = RigFeed(start_node, config_path, tuple(CAMERAS))
    feed.publish_drive(rigs.make_calibration_entries())
    harness, frame_times = feed.harness, itertools.count(1.0, 0.1)

    def publish_until_offset_is_reported():
        seconds = next(frame_times)
        harness.publish_message(TOPICS["front"], rigs.make_frame("front", seconds + 500))
        harness.publish_message(TOPICS["rear"], rigs.make_frame("rear", seconds))
        harness.spin_for(0.1)
        return harness.status and "stamps are over heartbeat_timeout" in harness.status.message

    harness.wait_until(publish_until_offset_is_reported)
    assert harness.status.level == DiagnosticStatus.ERROR
    assert all(f"camera '{name}'" in harness.status.message for name in CAMERAS)
    assert harness.received["costmap"]
    assert not harness.received["heartbeat"]


@pytest.mark.slow
def test_flooding_camera_does_not_starve_other_camera(start_node):
    sections = {f"{name}.image_topic": f"/{name}/image_raw" for name in CAMERAS}
    harness = start_node(cameras="[front,rear]", size="1024x576", threads=1, **sections)
    harness.subscribe_outputs("front/mask", "rear/mask")
    front_image = harness.connect_publisher("/front/image_raw", rigs.make_color_frame("front", 0))
    front_masks, rear_masks = harness.received["front/mask"], harness.received["rear/mask"]

    def flood_until_rear_mask(count):
        harness.publish_message("/front/image_raw", front_image)
        return len(rear_masks) == count

    for count in range(1, 6):
        harness.publish_message("/rear/image_raw", rigs.make_color_frame("rear", count))
        front_count = len(front_masks)
        harness.wait_until(lambda count=count: flood_until_rear_mask(count))
        assert len(front_masks) - front_count <= 3  # one in transit, one running and one queued
    harness.wait_until(lambda: int(harness.get_diagnostic("frames skipped for a newer one")) > 0)
    assert harness.log.count("Running warnav-b0") == 1


@pytest.mark.slow
def test_section_parameters_are_validated_and_change_only_when_unconfigured(start_node, tmp_path):
    def set_parameter(name, value):
        change = [Parameter(name, value=value).to_parameter_msg()]
        return harness.call_service(SetParameters, "set_parameters", parameters=change).results[0]

    config_path = rigs.write_parameter_file(tmp_path / "rig.yaml", lidars=(), autostart=False)
    harness = start_node("--params-file", config_path)
    harness.wait_for_status("not active")
    assert "nearest is 'rear.camera_fov'" in set_parameter("rear.camera_fow", 70.0).reason
    assert "rear.camera_fov cannot be 500" in set_parameter("rear.camera_fov", 500).reason
    assert "neither cameras nor lidars lists 'rear'" in set_parameter("cameras", ["front"]).reason
    assert set_parameter("rear.camera_fov", 70).successful
    assert set_parameter("cameras", ["front", "rear", "side"]).successful
    assert set_parameter("side.masks_topic", "/side/mask").successful
    assert harness.change_state("configure")
    assert "clean up" in set_parameter("rear.camera_fov", 60.0).reason
    assert harness.change_state("activate")
    harness.subscribe_outputs("side/mask")
    harness.wait_for_status("side: The camera is silent")
    names = ["rear.camera_fov", "camera_fov"]
    rear_fov, flat_fov = harness.call_service(GetParameters, "get_parameters", names=names).values
    assert (rear_fov.integer_value, flat_fov.double_value) == (70, 0)


@pytest.mark.slow
def test_cameras_that_read_one_topic_stop_node(start_node):
    harness = start_node(cameras="[front,rear]")
    assert harness.process.wait(60) == 1
    assert "both read /camera/image_raw" in harness.log
