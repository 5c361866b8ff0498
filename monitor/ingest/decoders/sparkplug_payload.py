"""The few fields of a Sparkplug B payload that a monitor reads. The protobuf library skips the rest.

Python's Sparkplug packages are not used, since they pin old libraries or need Python 3.12.
"""

import zlib
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from monitor.ingest.decoded import RefusalError, excerpt

_Field = descriptor_pb2.FieldDescriptorProto
_VALUES = {
    "int_value": (10, _Field.TYPE_UINT32),
    "long_value": (11, _Field.TYPE_UINT64),
    "float_value": (12, _Field.TYPE_FLOAT),
    "double_value": (13, _Field.TYPE_DOUBLE),
    "boolean_value": (14, _Field.TYPE_BOOL),
    "string_value": (15, _Field.TYPE_BYTES),
}
_METRIC = {
    "name": (1, _Field.TYPE_BYTES),
    "alias": (2, _Field.TYPE_UINT64),
    "timestamp": (3, _Field.TYPE_UINT64),
    "datatype": (4, _Field.TYPE_UINT32),
    "is_historical": (5, _Field.TYPE_BOOL),
    "is_null": (7, _Field.TYPE_BOOL),
}
_PAYLOAD = {
    "timestamp": (1, _Field.TYPE_UINT64),
    "seq": (3, _Field.TYPE_UINT64),
    "uuid": (4, _Field.TYPE_BYTES),
    "body": (5, _Field.TYPE_BYTES),
}
_COMPRESSED = b"SPBV1.0_COMPRESSED"
_ZLIB_OR_GZIP = 32 + zlib.MAX_WBITS  # Tahu's DEFLATE has zlib's header
_BOOLEAN = 11
_INTEGER = ("int_value", "long_value")  # encoders disagree about which takes a UInt32
_FIELDS_OF_TYPE: dict[int, tuple[str, ...]] = {
    **dict.fromkeys((1, 2, 3, 4, 5, 6, 7, 8, 13), _INTEGER),
    **dict.fromkeys((9, 10), ("float_value", "double_value")),
    _BOOLEAN: ("boolean_value",),
    **dict.fromkeys((12, 14, 15), ("string_value",)),
}
# Numbers are one kind, since some encoders choose the field by the value.
_KINDS = {**dict.fromkeys(_VALUES, "n"), "boolean_value": "b", "string_value": "s"}
_ANY_KIND, _UNUSED = "?", "-"
_YEAR_9000 = 221_845_392_000_000  # in milliseconds
# By data type. Int8 to Int64 travel in unsigned fields.
_SIGNED_BITS = {1: 8, 2: 16, 3: 32, 4: 64}


def _payload_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="sparkplug_b.proto", syntax="proto2")
    metric = file.message_type.add(name="Metric")
    metric.oneof_decl.add(name="value")
    for name, (number, kind) in (_METRIC | _VALUES).items():
        among = 0 if name in _VALUES else None
        metric.field.add(name=name, number=number, type=kind, label=_Field.LABEL_OPTIONAL, oneof_index=among)
    payload = file.message_type.add(name="Payload")
    payload.field.add(
        name="metrics", number=2, type=_Field.TYPE_MESSAGE, type_name=".Metric", label=_Field.LABEL_REPEATED
    )
    for name, (number, kind) in _PAYLOAD.items():
        payload.field.add(name=name, number=number, type=kind, label=_Field.LABEL_OPTIONAL)
    once, repeated, nested = _Field.LABEL_OPTIONAL, _Field.LABEL_REPEATED, _Field.TYPE_MESSAGE
    metric.field.add(name="properties", number=9, type=nested, type_name=".Properties", label=once)
    properties, value = file.message_type.add(name="Properties"), file.message_type.add(name="Property")
    properties.field.add(name="keys", number=1, type=_Field.TYPE_BYTES, label=repeated)
    properties.field.add(name="values", number=2, type=nested, type_name=".Property", label=repeated)
    value.field.add(name="int_value", number=3, type=_Field.TYPE_UINT32, label=once)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Payload"))


Payload = _payload_class()


def parse_payload(payload: bytes, limit: int) -> Any:
    """Eclipse Tahu sends a compressed payload as the body of another. `limit` is on its size once inflated."""
    message = _parsed(payload)
    if message.uuid != _COMPRESSED:
        return message
    inflater = zlib.decompressobj(_ZLIB_OR_GZIP)
    try:
        body = inflater.decompress(message.body, limit + 1)
    except zlib.error:
        raise RefusalError("not_sparkplug", "the compressed body is damaged, or neither DEFLATE nor GZIP") from None
    if len(body) > limit:
        raise RefusalError("too_large", f"the payload inflates to more than the limit of {limit:,} bytes")
    if not inflater.eof:
        raise RefusalError("not_sparkplug", "the compressed body is cut short")
    inner = _parsed(body)
    if inner.uuid == _COMPRESSED:
        raise RefusalError("not_sparkplug", "the payload is compressed twice")
    if message.HasField("seq") and not inner.HasField("seq"):
        inner.seq = message.seq
    return inner


def rebirth_payload(now: float) -> bytes:
    stamp = int(now * 1000)
    request = {"name": b"Node Control/Rebirth", "timestamp": stamp, "datatype": _BOOLEAN, "boolean_value": True}
    return bytes(Payload(timestamp=stamp, metrics=[request]).SerializeToString())


def seconds_of(stamped: Any) -> float | None:
    """A payload's or a metric's timestamp. A broken clock is no reason to lose the value."""
    return stamped.timestamp / 1000 if 0 < stamped.timestamp < _YEAR_9000 else None


def is_good(metric: Any) -> bool:
    """By its `Quality` property, if it has one: 192 is good, 0 bad and 500 stale."""
    properties = metric.properties
    return all(
        192 <= value.int_value <= 255
        for key, value in zip(properties.keys, properties.values, strict=False)
        if key == b"Quality" and value.HasField("int_value")
    )


def has_type(metric: Any, datatype: int) -> bool:
    """Whether the value may be of that data type."""
    return metric.is_null or datatype not in _FIELDS_OF_TYPE or metric.WhichOneof("value") in _FIELDS_OF_TYPE[datatype]


def kinds_by_alias(birth: Any) -> tuple[int, str]:
    """The first alias, and a letter for each from there on. Aliases that are counted out shift when a metric is added.

    There are no letters for scattered ones, which do not.
    """
    kinds = {m.alias: _KINDS.get(m.WhichOneof("value"), _ANY_KIND) for m in birth.metrics if m.HasField("alias")}
    first, last = min(kinds, default=0), max(kinds, default=0)
    if last - first >= 8 * len(kinds):
        return 0, ""
    return first, "".join(kinds.get(alias, _UNUSED) for alias in range(first, last + 1))


def has_kind(metric: Any, first_alias: int, kinds: str) -> bool:
    """Whether the birth of which `kinds_by_alias` gave these had its alias, for such a value."""
    at = metric.alias - first_alias
    born = kinds[at] if 0 <= at < len(kinds) else _UNUSED
    return born != _UNUSED and born in (_ANY_KIND, _KINDS.get(metric.WhichOneof("value"), born))


def _parsed(payload: bytes) -> Any:
    try:
        return Payload.FromString(payload)
    except DecodeError:
        raise RefusalError("not_sparkplug", f"{excerpt(payload)} is not a Sparkplug B payload") from None


def metric_value(metric: Any, datatype: int) -> object:
    """Only a birth has to state a metric's data type, so the caller remembers it."""
    if metric.is_null:
        return None
    field = metric.WhichOneof("value")
    if field is None:
        raise RefusalError("bad_field", "the metric's value is not text, a number or a boolean")
    value = getattr(metric, field)
    if field == "string_value":
        try:
            return value.decode()
        except UnicodeDecodeError:
            raise RefusalError("not_utf8", f"{excerpt(value)} is not UTF-8 text") from None
    if field == "float_value":
        return float(f"{value:.7g}")  # 0.1, not 0.10000000149
    if field in ("int_value", "long_value") and (bits := _SIGNED_BITS.get(metric.datatype or datatype)):
        half = 1 << bits - 1
        return (value + half) % (2 * half) - half
    return value
