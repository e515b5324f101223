"""Persistence and expiry in a running node's costmap, with the parameter file used for Nav2."""

from pathlib import Path

import messages
import pytest
from drives import sample_rectangle
from messages import get_costs
from scenes import make_crater

from warnav_perception.messages import read_header

pytest.importorskip("rclpy", reason="needs ROS 2: .ci/install-ros")

from rclpy.qos import DurabilityPolicy, ReliabilityPolicy
from ros.harness import NodeHarness
from ros.sensor_feed import FRAME_PERIOD, IMAGE_TOPIC, ROBOT, SensorFeed

pytestmark = pytest.mark.slow

NAV2_CONFIG = Path(__file__).parents[2] / "config/nav2.yaml"
CRATER = make_crater(3.0, 0.0, 0.7)
CRATER_REGION = sample_rectangle((2, 4), (-1, 1))
ROAD_POINT = (6.0, 2.0)
CRATER_MASK = ROBOT.render_mask([CRATER])
# Every pixel is IGNORE, so the costmap from this mask contains only earlier observations.
IGNORE_MASK = ROBOT.render_mask([]) | 255


@pytest.fixture(scope="module")
def shared_feed(tmp_path_factory):
    log_path = tmp_path_factory.mktemp("memory") / "node.log"
    settings = {"masks_topic": IMAGE_TOPIC, "use_sim_time": True, "max_range": 8}
    # Nav2 expects the node in the root namespace.
    harness = NodeHarness(log_path, "--params-file", NAV2_CONFIG, namespace="/", **settings)
    try:
        yield SensorFeed(harness)
    finally:
        harness.close()
    assert harness.process.returncode == 0, harness.log
    assert "Traceback" not in harness.log


@pytest.fixture
def feed(shared_feed):
    """A feed whose node has a crater in its costmap."""
    shared_feed.publish_until_heartbeat(lambda: CRATER_MASK)
    grid = shared_feed.publish_until_heartbeat(lambda: IGNORE_MASK)
    assert get_costs(grid, CRATER_REGION).max() == 100
    return shared_feed


@pytest.mark.slow
def test_nav2_config_makes_near_crater_interior_lethal(feed):
    assert get_costs(feed.publish_until_heartbeat(lambda: CRATER_MASK), (CRATER.x, CRATER.y)) == 100


def test_costmap_is_latched_and_reliable(feed):
    (publisher,) = feed.harness.node.get_publishers_info_by_topic("/navigability/costmap")
    assert publisher.qos_profile.durability == DurabilityPolicy.TRANSIENT_LOCAL
    assert publisher.qos_profile.reliability == ReliabilityPolicy.RELIABLE


def test_costmap_ages_without_heartbeat_during_camera_timeout(feed):
    assert get_costs(feed.publish_until_heartbeat(lambda: CRATER_MASK), ROAD_POINT) == 0
    feed.harness.wait_for_status("silent")
    last_stamp, grids = messages.make_stamp(feed.time), feed.harness.received["costmap"]
    feed.advance_clock_and_wait(11)
    feed.harness.wait_until(lambda: get_costs(grids[-1], ROAD_POINT) == -1)
    assert read_header(grids[-1]).stamp > last_stamp
    assert get_costs(grids[-1], CRATER_REGION).max() == 100
    feed.advance_clock_and_wait(1)  # allow time for an unexpected heartbeat to arrive
    assert max(feed.get_stamps("heartbeat")) <= last_stamp


@pytest.mark.slow
def test_paused_clock_prevents_expiry(feed):
    feed.publish_until_heartbeat(lambda: CRATER_MASK)
    feed.harness.spin_for(11)  # longer than `ground_memory`
    grid = feed.publish_until_heartbeat(lambda: IGNORE_MASK)
    assert get_costs(grid, [ROAD_POINT, (CRATER.x, 0)]).tolist() == [0, 100]


@pytest.mark.parametrize(
    ("seconds", "meters"), [(-50, 0), (FRAME_PERIOD, 6)], ids=["time", "odometry"]
)
@pytest.mark.slow
def test_time_or_odometry_jump_resets_memory(feed, seconds, meters):
    feed.harness.wait_for_status("silent")  # every frame from before the jump has been mapped
    for received in feed.harness.received.values():
        received.clear()
    feed.x += meters
    feed.advance_clock_and_wait(seconds)
    grid = feed.publish_until_heartbeat(lambda: IGNORE_MASK)
    feed.x -= meters
    assert get_costs(grid, CRATER_REGION).max() == -1


def test_image_loss_diagnostic_suggests_dds_profile(feed):
    def publish_calibrations_and_get_mask():
        for _ in range(5):
            feed.publish_calibration()
            feed.harness.spin_for(0.02)
        return CRATER_MASK

    feed.publish_until_status("Most images are lost", publish_calibrations_and_get_mask)
    texts = [report.status[0].message for report in feed.harness.received["diagnostics"]]
    assert all("config/fastdds.xml" in text for text in texts if "lost" in text)
