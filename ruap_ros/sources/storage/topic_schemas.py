"""The message definitions and QoS of a bag file's topics, for copying them to a ROS 2 MCAP file."""

import re
import sqlite3
import struct
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from mcap.reader import SeekingReader
from rosbags import rosbag1
from rosbags.serde import SerdeError
from rosbags.typesys import Stores, TypesysError, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from ruap_ros.core.errors import FrameError
from ruap_ros.core.frame import TopicReader
from ruap_ros.core.limits import MAX_BYTES
from ruap_ros.sources import serialization
from ruap_ros.sources.storage.records import CORRUPTION_ERRORS

_HEADER = "std_msgs/msg/Header"
_TRANSFORMS = "tf2_msgs/msg/TFMessage"
_TRANSIENT_LOCAL = re.compile(r"durability: *(1|transient_local)\b")
_LATCHED_QOS = (
    "- {history: 1, depth: 100, reliability: 1, durability: 1, deadline: {sec: 0, nsec: 0}, "
    "lifespan: {sec: 0, nsec: 0}, liveliness: 1, liveliness_lease_duration: {sec: 0, nsec: 0}, "
    "avoid_ros_namespace_conventions: false}"
)


class TopicSchema(NamedTuple):
    """What an MCAP schema and channel record of one topic."""

    type_name: str
    definition: bytes = b""
    definition_encoding: str = "ros2msg"
    message_encoding: str = "cdr"
    qos: str = ""
    """rosbag2's `offered_qos_profiles`, as YAML."""
    convert: Callable[[bytes], bytes] = bytes
    """From the bytes that `TopicReader` gives to `message_encoding`. Raises FrameError."""

    @property
    def is_transform(self) -> bool:
        """Whether the topic carries coordinate transforms."""
        return self.type_name == _TRANSFORMS

    @property
    def is_latched(self) -> bool:
        """Whether a message stays valid until the next one, however old it is."""
        is_calibration = self.type_name == serialization.CAMERA_INFO
        return is_calibration or bool(_TRANSIENT_LOCAL.search(self.qos))


def read_topic_schemas(file: TopicReader) -> dict[str, TopicSchema]:
    """Return the schema of each topic of `file`. ROS 1 messages are converted to CDR.

    A definition that the file lacks comes from the standard messages, or stays empty.
    """
    stored: dict[str, TopicSchema] = {}
    if read_stored := _READERS.get(file.path.suffix.lower()):
        with suppress(*CORRUPTION_ERRORS):
            stored = read_stored(file.path)
    schemas = {}
    for topic, info in file.topics.items():
        # Protobuf images and calibrations are read as their ROS equivalents.
        schema = stored[topic] if topic in stored and not info.protobuf else TopicSchema(info.type)
        if topic.endswith("tf_static") and not schema.qos:
            schema = schema._replace(qos=_LATCHED_QOS)
        if info.ros1:
            schema = _convert_ros1_schema(info.type, schema)
        if not schema.definition and schema.message_encoding == "cdr":
            store = serialization.get_typestore_for_type(info.type, False)
            schema = schema._replace(
                definition=_generate_definition(store, info.type), definition_encoding="ros2msg"
            )
        schemas[topic] = schema
    return schemas


def _generate_definition(store: Typestore, type_name: str) -> bytes:
    if type_name not in store.fielddefs:
        return b""
    return store.generate_msgdef(type_name, ros_version=2)[0].encode()


def _convert_ros1_schema(type_name: str, schema: TopicSchema) -> TopicSchema:
    """Return the ROS 2 form of `schema`: the recorded fields, with ROS 2's header."""
    standard_store = serialization.get_typestore_for_type(type_name, False)
    store = standard_store
    if schema.definition:
        with suppress(TypesysError, UnicodeDecodeError):
            types = get_types_from_msg(schema.definition.decode(), type_name)
            recorded_store = get_typestore(Stores.EMPTY)
            recorded_store.register(types | {_HEADER: standard_store.fielddefs[_HEADER]})
            store = recorded_store
    # ROS 2 renamed tf's message, and spells the fields of CameraInfo in lower case.
    ros2_name = _TRANSFORMS if type_name == "tf/msg/tfMessage" else type_name
    is_renamed = ros2_name in (_TRANSFORMS, serialization.CAMERA_INFO)
    return TopicSchema(
        type_name=ros2_name,
        definition=_generate_definition(standard_store if is_renamed else store, ros2_name),
        qos=schema.qos,
        convert=partial(_convert_ros1_message, store, type_name),
    )


def _convert_ros1_message(store: Typestore, type_name: str, data: bytes) -> bytes:
    try:
        return bytes(store.ros1_to_cdr(data, type_name))
    except (SerdeError, TypesysError, struct.error, AssertionError, LookupError, ValueError) as e:
        raise FrameError(f"a ROS 1 {type_name} message cannot be converted to CDR") from e


def _read_mcap_schemas(path: Path) -> dict[str, TopicSchema]:
    with path.open("rb") as file:
        summary = SeekingReader(file, record_size_limit=MAX_BYTES).get_summary()
    if summary is None:
        return {}
    schemas = {}
    for channel in summary.channels.values():
        if schema := summary.schemas.get(channel.schema_id):
            default_qos = _LATCHED_QOS if channel.metadata.get("latching") == "1" else ""
            qos = channel.metadata.get("offered_qos_profiles", default_qos)
            schemas[channel.topic] = TopicSchema(
                schema.name, schema.data, schema.encoding, channel.message_encoding, qos
            )
    return schemas


def _read_sqlite_schemas(path: Path) -> dict[str, TopicSchema]:
    uri = f"{path.resolve().as_uri()}?mode=ro&immutable=1"
    with closing(sqlite3.connect(uri, uri=True)) as database:
        database.row_factory = sqlite3.Row
        topics = [dict(row) for row in database.execute("SELECT * FROM topics")]
        definitions: dict[str, Any] = {}
        # Bags from before ROS 2 Iron have no definitions.
        with suppress(sqlite3.OperationalError):
            rows = database.execute("SELECT * FROM message_definitions")
            definitions = {row["topic_type"]: row for row in rows}
    schemas = {}
    for topic in topics:
        schema = TopicSchema(topic["type"], qos=topic.get("offered_qos_profiles") or "")
        if row := definitions.get(topic["type"]):
            definition = row["encoded_message_definition"].encode()
            schema = schema._replace(definition=definition, definition_encoding=row["encoding"])
        schemas[topic["name"]] = schema
    return schemas


def _read_ros1_schemas(path: Path) -> dict[str, TopicSchema]:
    with rosbag1.Reader(path) as reader:
        return {
            connection.topic: TopicSchema(
                connection.msgtype,
                connection.msgdef.data.encode(),
                qos=_LATCHED_QOS if getattr(connection.ext, "latching", None) else "",
            )
            for connection in reader.connections
        }


_READERS = {".mcap": _read_mcap_schemas, ".db3": _read_sqlite_schemas, ".bag": _read_ros1_schemas}
