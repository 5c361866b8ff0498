"""How NATS spells MQTT topics, and where in its subjects the cluster keeps things."""

# The server acknowledges a QoS 1 message once this stream has it. Events kept in any other stream would be lost,
# though acknowledged, whenever that stream had no leader. So we create this one ourselves, and make it keep them.
EVENTS = "$MQTT_msgs"
ACKNOWLEDGED = "$MQTT.msgs."  # what the server puts before a QoS 1 message's subject to store it
SESSIONS = "$MQTT.sess.>"  # where the servers store MQTT clients' sessions
STATE = "FSM_STATE"
HISTORY, HISTORY_SUBJECT = "FSM_HISTORY", "fsm-history"
LEASES, WORKERS, LABELS = "fsm-leases", "fsm-workers", "fsm-labels"  # key-value buckets
ROOT = "fsm"
TICK, BATCH, STALE = "$tick", "$batch", "$stale"  # a partition's own subjects
INTAKE = "intake"  # its journal lies beside the partitions'
INTAKE_PARTITION = 0  # whoever holds this runs the intake too
ECHO = f"{ROOT}.echo."  # servers that were set up for an intake map this to the inboxes, and are known by that
INBOX = "_INBOX."
PROBE_HEADER = "Fsm-Probe"
VERBATIM = "+"  # no topic begins so, and in an outbox it marks one that must not be escaped
_ESCAPES = str.maketrans({character: f"%{ord(character):02X}" for character in ". *>"})


def alarm_topic(stored: str) -> str:
    """NATS hangs up on a client that publishes to a topic with a dot or a space, and has wildcards of its own."""
    return stored[1:] if stored.startswith(VERBATIM) else stored.translate(_ESCAPES)


def token_of(level: str) -> str:
    """Servers before 2.10 refuse a topic with a dot in it."""
    return level.replace(".", "//") or "/"


def topic_of(subject: str) -> str:
    """
    >>> topic_of("spBv1//0./.b")
    'spBv1.0//b'
    """
    return "/".join(["" if token == "/" else token.replace("//", ".") for token in subject.split(".")])


def events_prefix(partition: int | str) -> str:
    """Said twice, so that one filter matches a subject both with `ACKNOWLEDGED` before it and without."""
    return f"{ROOT}.{partition}.{ROOT}.{partition}."


def events_filter(partition: int) -> str:
    return f"*.*.{ROOT}.{partition}.>"


def state_subject(partition: int | str) -> str:
    return f"{ROOT}-state.{partition}"


def bucket_stream(bucket: str) -> str:
    return f"KV_{bucket}"


def key_subject(bucket: str, key: str) -> str:
    return f"$KV.{bucket}.{key}"


def hash_partition(levels: list[str], partitions: int) -> int:
    """The server's `partition` function: 32-bit FNV-1a of the tokens, with nothing between them."""
    digest = 0x811C9DC5
    for byte in "".join(map(token_of, levels)).encode(errors="replace"):
        digest = (digest ^ byte) * 0x01000193 & 0xFFFFFFFF
    return digest % partitions
