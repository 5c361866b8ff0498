"""The intake against stand-ins for each way that brokers number, flag, resend and drop, through many crashes."""

import random
from collections import deque
from itertools import count, repeat
from types import SimpleNamespace

import pytest

from monitor.model.messages import Message
from monitor.mqtt.inbox import Connected, Delivery, PingAnswer, Stalled, Subscribing, Unread
from monitor.mqtt.ledger import Ledger
from monitor.service.intake import Intake

GAP = None


class Counting:
    """Mosquitto: it counts through the session, and resends first, flagged, under the same ids."""

    version, window, flags, numbers_dropped = "5", 40, True, False

    def __init__(self, chance):
        self.chance, self.queue, self.in_flight, self.last_id = chance, deque(), {}, 0

    def connect(self):
        self.to_resend = deque(self.in_flight)

    def acknowledge(self, packet_id):
        self.in_flight.pop(packet_id, None)

    def new_id(self):
        self.last_id = self.last_id % 65535 + 1
        return self.last_id

    def send(self):
        return self.resend() or self.send_new()

    def resend(self):
        if self.to_resend:
            packet_id = self.to_resend.popleft()
            return Message(*self.in_flight[packet_id], packet_id, False, self.flags)
        return None

    def send_new(self):
        if self.queue and len(self.in_flight) < self.window:
            packet_id = self.new_id()
            self.in_flight[packet_id] = self.queue.popleft()
            return Message(*self.in_flight[packet_id], packet_id)
        return None


class Renumbering(Counting):
    """RabbitMQ."""

    window = 10

    def connect(self):
        self.in_flight, self.last_id = dict(enumerate(self.in_flight.values(), 1)), len(self.in_flight)
        super().connect()


class Unflagged(Counting):
    """aedes."""

    version, flags = "3.1.1", False

    def connect(self):
        self.last_id = self.chance.randrange(2, 65535)
        super().connect()


class LowestFreeId(Counting):
    """HiveMQ."""

    def new_id(self):
        return next(packet_id for packet_id in count(1) if packet_id not in self.in_flight)


class ByTimer(Counting):
    """nats-server."""

    version = "3.1.1"

    def connect(self):
        self.delay = self.chance.randrange(30)
        super().connect()

    def new_id(self):
        self.last_id *= bool(self.in_flight)
        return super().new_id()

    def send(self):
        self.delay -= 1
        return (self.delay > 0 and self.send_new()) or super().send()


class DroppingOldest(Counting):
    """EMQX, which numbers a message only as it sends it."""

    def __init__(self, chance, limit):
        super().__init__(chance)
        self.queue = deque(maxlen=limit)


class Site:
    """A daemon's intake and disk. `taken` has the committed messages, with a GAP wherever streams lose their place."""

    def __init__(self, broker, queue_limit=0):
        self.config = SimpleNamespace(service=SimpleNamespace(mqtt=SimpleNamespace(queue_limit=queue_limit)))
        self.broker, self.disk, self.taken, self.reports = broker, {}, [], []
        self.clock = (tick / 100 for tick in count())
        self.start(session_present=False)

    def receive(self, messages, _time, delayed=False):
        self.taken += [message[:2] for message in messages]

    def interrupt(self, cause, *, qos0_only=False, quiet=False):
        self.taken += [GAP] * bool(cause)
        self.reports += [cause] * bool(cause and not quiet)

    def expect_gaps(self, *, qos0_only):
        self.taken.append(GAP)

    def apply(self, *_):
        pass

    restate = apply

    def start(self, session_present=True):
        self.ledger = Ledger((key, value) for key, value in self.disk.items() if value is not None)
        self.intake = Intake(self, self.ledger, had_session=session_present, restored=False)
        self.broker.connect()
        self.position = 0
        connected = Connected(next(self.clock), 1, session_present, self.broker.version, self.broker.numbers_dropped)
        self.commit(connected, Subscribing(next(self.clock)))

    def commit(self, *arrivals):
        self.intake.process(arrivals)
        self.disk.update(self.ledger.take_changes())
        return self.intake.take_receipt()

    def sent(self, most):
        return [message for _ in range(most) if (message := self.broker.send())]

    def step(self, most=40, arriving=None):
        """Commits some messages, and has that many acknowledgements arrive. Returns how many came."""
        messages = self.sent(most)
        receipt = self.commit(Delivery(next(self.clock), messages))
        for packet_id in receipt.packet_ids[:arriving]:
            self.broker.acknowledge(packet_id)
        if receipt.packet_ids:
            self.position = receipt.position
        return len(messages)

    def ping(self, slow=False):
        now = next(self.clock)
        self.commit(PingAnswer(now, now, self.position, 0, slow))

    def drain(self):
        while self.step():
            pass
        self.ping()
        if self.broker.in_flight:
            self.clock = (next(clock) + 60 for clock in repeat(self.clock))
            self.ping()
            self.drain()

    @property
    def messages(self):
        return [message for message in self.taken if message is not GAP]


def crashing(kind, published, chance):
    site, published = Site(kind(chance)), iter(published)
    site.broker.queue.extend(next(published) for _ in range(20))
    site.drain()
    for _ in range(6):
        site.broker.queue.extend(next(published) for _ in range(chance.choice([0, 3, 60])))
        for _ in range(chance.randrange(4)):
            site.step(chance.randrange(1, 40))
            if chance.random() < 0.3:
                site.ping()
        site.step(chance.randrange(20), arriving=chance.choice([0, None, chance.randrange(10)]))
        site.sent(chance.randrange(10))
        site.start()
    site.broker.queue.extend(published)
    site.drain()
    return site


KINDS = [Counting, Renumbering, Unflagged, LowestFreeId, ByTimer]


@pytest.mark.parametrize("kind", KINDS)
def test_messages_that_differ_count_once_and_in_order(kind):
    published = [("t", b"%d" % number) for number in range(450)]
    reported = 0
    for seed in range(200):
        site = crashing(kind, published, random.Random(seed))
        assert sorted(site.messages) == sorted(published), seed
        assert site.taken == published or site.reports, seed
        reported += bool(site.reports)
    # Until it has shown that it goes back to 1, chance may hide that newer messages came first.
    assert reported <= (3 if kind is ByTimer else 0)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("variety", [1, 3, 50])
def test_messages_that_are_alike_count_once_or_there_is_a_report(kind, variety):
    for seed in range(60):
        chance = random.Random(seed)
        published = [("t", b"%d" % chance.randrange(variety)) for _ in range(450)]
        site = crashing(kind, published, chance)
        assert site.messages == published or site.reports, seed
        assert kind is not Counting or site.taken == published, seed


@pytest.mark.parametrize("kind", KINDS)
def test_an_idle_reconnection_reports_nothing(kind):
    for seed in range(20):
        site = Site(kind(random.Random(seed)))
        for _ in range(5):
            site.broker.queue.extend([("t", b"tick")] * 50)
            site.drain()
            site.start()
        assert site.taken == [("t", b"tick")] * 250


def assert_every_loss_has_its_gap(site):
    numbers = [message and int(message[1]) for message in site.taken]
    assert all(GAP in (a, b) or b == a + 1 for a, b in zip(numbers, numbers[1:], strict=False))  # noqa: RUF007
    assert len(site.reports) == 1


@pytest.mark.parametrize("interruption", ["outage", "outage and crash", "stall"])
def test_the_gap_is_where_a_full_queue_dropped_its_oldest(interruption):
    site = Site(DroppingOldest(random.Random(0), limit=100), queue_limit=100)
    published = (("t", b"%d" % number) for number in count())
    site.broker.queue.extend(next(published) for _ in range(30))
    site.drain()
    site.broker.queue.extend(next(published) for _ in range(20))
    in_flight = site.sent(20)
    site.broker.queue.extend(next(published) for _ in range(500))
    if interruption == "stall":
        for packet_id in site.commit(Stalled(next(site.clock)), Delivery(next(site.clock), in_flight)).packet_ids:
            site.broker.acknowledge(packet_id)
    else:
        site.start()
    if interruption == "outage and crash":
        site.step(), site.step()
        site.start()
    site.drain()
    assert len(site.messages) == 150
    assert_every_loss_has_its_gap(site)


def test_gaps_are_expected_from_a_queueful_of_qos_0_messages_until_a_ping_is_answered_promptly():
    def deliver(count):
        """Returns whether gaps are expected among them."""
        site.taken.clear()
        site.commit(Delivery(next(site.clock), [Message("t", b"tick", 0)] * count))
        return site.taken[0] is GAP

    site = Site(Counting(None), queue_limit=1000)
    site.ping()
    site.commit(Unread(next(site.clock)))
    assert not deliver(999)
    site.ping()
    site.commit(Unread(next(site.clock)))
    assert [deliver(999), deliver(1), deliver(500), site.reports] == [False, True, True, []]
    site.ping()
    assert deliver(1)
    site.ping(slow=True)
    assert deliver(1) and site.intake.behind
    site.ping()
    assert not deliver(5000) and len(site.reports) == 1


def test_gaps_are_expected_until_what_was_queued_before_a_filter_was_replaced_has_come():
    site = Site(Counting(None))
    for filters in (["a/+"], ["a/+"], ["a/+", "b"], ["a/+", "c"]):
        site.commit(Subscribing(next(site.clock), filters))
    assert not site.reports
    site.broker.queue.extend([("a/t", b"tick")] * 3)
    site.commit(Subscribing(next(site.clock), ["a/#"]))
    site.step(1)
    for _ in range(600):
        site.commit(PingAnswer(now := next(site.clock), now, site.position, 40))
    site.step(1), site.ping(), site.step(1)
    assert [message is GAP for message in site.taken] == [True, True, False, True, False, False]
    assert len(site.reports) == 1


class NumberingDropped(Counting):
    """Mosquitto on MQTT 5, which gives a message its id before it finds the queue full."""

    numbers_dropped = True

    def publish(self, numbers, limit):
        for number in numbers:
            packet_id = self.new_id()
            if len(self.queue) < limit:
                self.queue.append((packet_id, ("t", b"%d" % number)))

    def send_new(self):
        if self.queue and len(self.in_flight) < self.window:
            packet_id, self.in_flight[packet_id] = self.queue.popleft()
            return Message(*self.in_flight[packet_id], packet_id)
        return None


@pytest.mark.parametrize("variety", [1, 3, 50])
@pytest.mark.parametrize("first_id", [1, 65_530])
def test_kills_during_a_sessions_first_messages_or_at_a_wrap_report_nothing_on_mosquitto(variety, first_id):
    for seed in range(100):
        chance, site = random.Random(seed), Site(NumberingDropped(None))
        site.broker.last_id = first_id - 1
        published = [("t", b"%d" % number) for number in chance.choices(range(variety), k=60)]
        if first_id > 1:
            site.ledger.numbering.origin, site.ledger.numbering.next_id = "one", first_id
            site.broker.publish([99], 100)
            site.drain()
            site.taken.clear()
        site.broker.publish((int(payload) for _, payload in published), 100)
        for _ in range(3):
            site.step(chance.randrange(12), arriving=chance.choice([0, 0, 1, 6]))
            site.sent(chance.randrange(3))
            site.start()
        site.drain()
        assert site.taken == published, seed


@pytest.mark.parametrize(
    ("real_limit", "backlog", "then", "reports"),
    [(1000, 500, 0, 0), (100, 100, 5, 0), (100, 101, 5, 1), (100, 500, 0, 1), (300, 500, 5, 1)],
)
def test_a_long_backlog_is_reported_unless_the_ids_show_that_nothing_was_dropped(real_limit, backlog, then, reports):
    site = Site(NumberingDropped(None), queue_limit=100)
    site.broker.publish(range(30), real_limit)
    site.drain()
    site.broker.publish(range(30, 30 + backlog), real_limit)
    site.start()
    site.drain()
    site.broker.publish(range(30 + backlog, 30 + backlog + then), real_limit)
    site.drain()
    for _ in range(150):
        site.ping()
    assert len(site.reports) == site.taken.count(GAP) == reports
    if reports:
        assert site.taken.index(GAP) == 30 + real_limit


def test_time_stands_still_while_a_broker_may_resend_what_never_reached_us():
    site = Site(ByTimer(random.Random(0)))
    for _ in range(3):
        site.broker.queue.extend([("t", b"tick")] * 5)
        site.drain()
    site.start()
    site.ping(), site.ping()
    assert site.intake.behind
    site.clock = (60 + tick / 100 for tick in count())
    site.ping(), site.ping()
    assert not site.intake.behind
