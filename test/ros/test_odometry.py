import time

import messages
import pytest
from scenes import Lens, Robot

ROBOT = Robot(lens=Lens((320, 200), 230.0))
POSITION = (100.0, 50.0, 0.3)  # of base_link, which is 0.3 m above the ground


def publish_until(harness, condition, odometry_frame):
    """Publish best-effort odometry, and masks, with advancing stamps until `condition()` holds."""
    from ros.harness import BEST_EFFORT

    mask = ROBOT.render_mask([])

    def publish_and_check():
        seconds = time.monotonic()
        odometry = messages.make_odometry_message(seconds, POSITION, parent=odometry_frame)
        harness.publish_message("/robot/odom", odometry, BEST_EFFORT)
        harness.publish_message("/masks", messages.make_image(mask, seconds))
        harness.spin_for(0.1)
        return condition()

    harness.wait_until(publish_and_check)


@pytest.mark.slow
def test_node_uses_odometry_topic_and_namespaced_transforms(start_node):
    from ros.harness import LATCHED

    harness = start_node(masks_topic="/masks", odometry_topic="/robot/odom", tf_namespace="/robot")
    harness.subscribe_outputs("costmap", "heartbeat")
    static = messages.make_extrinsics(ROBOT, parent_height=0.3)
    footprint = messages.make_transform("base_footprint", "base_link", (0, 0, 0.3))
    static.fields["transforms"] += footprint.fields["transforms"]
    harness.publish_message("/robot/tf_static", static, LATCHED)
    harness.publish_message("/camera_info", messages.make_camera_info(ROBOT.lens), LATCHED)

    advice = "is in the frame 'world'. Set fixed_frame"
    publish_until(harness, lambda: harness.status and advice in harness.status.message, "world")
    assert not harness.received["costmap"]

    received = harness.received
    publish_until(harness, lambda: received["heartbeat"] and received["costmap"], "/odom")
    grid = received["costmap"][-1]
    assert grid.header.frame_id == "odom"
    assert messages.get_costs(grid, [(105, 50), (95, 50)]).tolist() == [0, -1]
