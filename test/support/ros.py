"""A real rclpy node that acts as the camera and the consumer of the node under test."""

import array
import signal
import subprocess
import time

import cv2
from diagnostic_msgs.msg import DiagnosticArray
from lifecycle_msgs.srv import ChangeState
from rcl_interfaces.srv import SetParameters
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.parameter import Parameter
from sensor_msgs.msg import CompressedImage, Image

from ruap_ros.node.attention import AttentionNode
from ruap_ros.node.session import build_qos_profile, get_message_class
from ruap_ros.sources.serialization import deserialize_message
from support.commands import CLI_COMMAND

CAMERA_TOPIC = "camera/image_raw"
HEATMAP_TOPIC = "camera/attention/heatmap"
DECISION_TOPIC = "camera/attention/decision"


def build_image_message(rgb, stamp, *, jpeg=False):
    """Build an rclpy Image, or with `jpeg` a CompressedImage. `stamp` is in nanoseconds."""
    if jpeg:
        message = CompressedImage(format="jpeg")
        data = cv2.imencode(".jpg", rgb[..., ::-1])[1]
    else:
        height, width = rgb.shape[:2]
        message = Image(height=height, width=width, encoding="rgb8", step=3 * width)
        data = rgb
    message.data = array.array("B", data.tobytes())
    message.header.stamp.sec, message.header.stamp.nanosec = divmod(stamp, 10**9)
    message.header.frame_id = "lens"
    return message


def get_status_values(status):
    """Return the values of the DiagnosticStatus `status` as a dict."""
    return {pair.key: pair.value for pair in status.values}


class NodeTestHarness:
    """Runs one test's nodes in `namespace`. Child processes write to `log_path`."""

    def __init__(self, namespace, log_path):
        self.namespace = namespace
        self.node = Node("harness", namespace=namespace)
        self._log_path = log_path
        self._log_path.touch()
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(self.node)
        self._processes = []
        self._attention_node = None
        self._diagnostics = self.subscribe("/diagnostics", DiagnosticArray)

    @property
    def log(self):
        return self._log_path.read_text()

    def spawn_process(self, command, **options):
        with self._log_path.open("a") as log:
            process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, **options)
        self._processes.append(process)
        return process

    def start_node(self, *ros_arguments, **parameters):
        """Start the attention node in this process, on the harness's executor."""
        node = AttentionNode(cli_args=self._build_ros_arguments(ros_arguments, parameters))
        self._attention_node = node
        node.apply_autostart()
        self._executor.add_node(node)

    def spawn_node(self, *ros_arguments, **parameters):
        """Start `ruap node` in a child process, and wait for its first diagnostics."""
        arguments = self._build_ros_arguments(ros_arguments, parameters)
        process = self.spawn_process([*CLI_COMMAND, "node", *arguments])
        self.wait_until(self.get_status)
        return process

    def subscribe(self, topic, message_class=Image):
        """Return a list that collects the messages of `topic`."""
        messages = []
        self.node.create_subscription(
            message_class, topic, lambda message: messages.append(message), build_qos_profile(100)
        )
        return messages

    def subscribe_raw(self, topic, message_type):
        """Return a list that collects the messages of `topic`, as this package parses them."""
        messages = []
        self.node.create_subscription(
            get_message_class(message_type),
            topic,
            lambda data: messages.append(deserialize_message(data, message_type)),
            build_qos_profile(100),
            raw=True,
        )
        return messages

    def create_publisher(self, topic=CAMERA_TOPIC, message_class=Image, **qos_options):
        return self.node.create_publisher(message_class, topic, build_qos_profile(5, **qos_options))

    def spin_for(self, duration_s):
        deadline = time.monotonic() + duration_s
        while (remaining_s := deadline - time.monotonic()) > 0:
            self._executor.spin_once(timeout_sec=remaining_s)

    def wait_until(self, condition, on_poll=lambda: None, timeout_s=45):
        """Spin, and call `on_poll` repeatedly, until `condition()` is true; return its value."""
        deadline = time.monotonic() + timeout_s
        while not (value := condition()):
            assert time.monotonic() < deadline, (
                f"timed out; the camera's status: {self.get_status(CAMERA_TOPIC)}\n{self.log}"
            )
            on_poll()
            self.spin_for(0.03)
        return value

    def publish_until(self, publisher, rgb, condition):
        """Publish `rgb` with the current time until `condition()` is true."""
        return self.wait_until(
            condition, lambda: publisher.publish(build_image_message(rgb, time.time_ns()))
        )

    def get_status(self, camera_topic=None):
        """Return the latest diagnostic status of the node, or of one camera, as a dict."""
        name = f"{self.namespace}/attention"
        if camera_topic:
            name += f": {self.namespace}/{camera_topic}"
        for message in reversed(self._diagnostics):
            for status in message.status:
                if status.name == name:
                    summary = {"level": ord(status.level), "message": status.message}
                    return get_status_values(status) | summary
        return {}

    def has_diagnostic_message(self, text, camera_topic=CAMERA_TOPIC):
        return text in self.get_status(camera_topic).get("message", "")

    def call_service(self, service_class, name, **fields):
        client = self.node.create_client(service_class, f"attention/{name}")
        self.wait_until(client.service_is_ready)
        future = client.call_async(service_class.Request(**fields))
        self.wait_until(future.done)
        self.node.destroy_client(client)
        return future.result()

    def set_parameter(self, name, value):
        parameters = [Parameter(name, value=value).to_parameter_msg()]
        return self.call_service(SetParameters, "set_parameters", parameters=parameters).results[0]

    def trigger_transition(self, label_or_id):
        transition = ChangeState.Request().transition
        setattr(transition, "label" if isinstance(label_or_id, str) else "id", label_or_id)
        return self.call_service(ChangeState, "change_state", transition=transition).success

    def close(self):
        for process in self._processes:
            process.send_signal(signal.SIGINT)
            process.wait(30)
        self._executor.shutdown()
        if self._attention_node:
            self._attention_node.on_cleanup(None)
            self._attention_node.destroy_node()
        self.node.destroy_node()

    def _build_ros_arguments(self, ros_arguments, parameters):
        arguments = ["--ros-args", "-r", f"__ns:={self.namespace}", *ros_arguments]
        for name, value in parameters.items():
            arguments += ["-p", f"{name}:={value}"]
        return arguments
