"""The publishers of the node's output topics."""

import array
import importlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from rclpy.lifecycle import LifecycleNode
from rclpy.qos import DurabilityPolicy, QoSProfile

from warnav_perception.labels import l5
from warnav_perception.messages import Message, MessageSpec
from warnav_perception.outputs import SENSOR_OUTPUTS, get_output_topic
from warnav_perception.settings import Stream

VOLATILE_QOS = QoSProfile(depth=1)
LATCHED_QOS = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
OPTIONAL_TOPICS = ("terrain",)  # advertised only if the package of their type is installed


def get_message_class(message_type: str) -> Any:
    """Import the rclpy class of a type such as `sensor_msgs/msg/Image`."""
    package, _, name = message_type.split("/")
    return getattr(importlib.import_module(f"{package}.msg"), name)


def construct_message(message_type: str, fields: dict[str, Any]) -> Message:
    """Create an rclpy message. Pass this function to `MessageSpec.build`."""
    # rclpy accepts an array.array directly, but validates any other sequence element by element.
    for name, value in fields.items():
        if isinstance(value, np.ndarray):
            fields[name] = array.array(value.dtype.char)
            fields[name].frombytes(value.view(np.uint8).data)
    return get_message_class(message_type)(**fields)


class Publishers:
    """One lifecycle publisher per output. They publish only while the node is active."""

    def __init__(self, node: LifecycleNode) -> None:
        self._node = node
        self._publishers: dict[str, Any] = {}
        with suppress(ModuleNotFoundError):  # vision_msgs is optional
            message_class = get_message_class("vision_msgs/msg/LabelInfo")
            classes = [
                MessageSpec("vision_msgs/VisionClass", class_id=class_id, class_name=name)
                for class_id, name in enumerate(l5.NAMES)
            ]
            info = MessageSpec("vision_msgs/LabelInfo", class_map=classes).build(construct_message)
            node.create_publisher(message_class, "~/label_info", LATCHED_QOS).publish(info)

    def update_topics(self, message_types: Mapping[str, str]) -> None:
        """Advertise the topics in `message_types`, and no others. The node must not be active."""
        for topic in self._publishers.keys() - message_types.keys():
            self._node.destroy_lifecycle_publisher(self._publishers.pop(topic))
        for topic in message_types.keys() - self._publishers.keys():
            try:
                message_class = get_message_class(message_types[topic])
            except ModuleNotFoundError:
                if topic in OPTIONAL_TOPICS:
                    continue
                raise
            self._publishers[topic] = self._node.create_lifecycle_publisher(
                message_class,
                f"~/{topic}",
                LATCHED_QOS if topic == "costmap" else VOLATILE_QOS,
            )

    def has_subscriber(self, topic: str) -> bool:
        """Return whether `topic` is advertised and has at least one subscriber."""
        return topic in self._publishers and self._publishers[topic].get_subscription_count() > 0

    def get_subscribed_outputs(self, stream: Stream) -> list[str]:
        """Return those outputs of the stream's sensor that have at least one subscriber."""
        return [
            output
            for output in SENSOR_OUTPUTS[stream.role]
            if self.has_subscriber(get_output_topic(stream, output))
        ]

    def publish_messages(self, messages: Iterable[tuple[str, MessageSpec]]) -> None:
        """Publish (topic, message) pairs."""
        for topic, message in messages:
            self._publishers[topic].publish(message.build(construct_message))
