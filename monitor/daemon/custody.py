"""Whose the retained alarms are, when a state file is new, restored, or a copy of another daemon's."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from monitor.config.loading import Config
from monitor.logs import log
from monitor.service.retained import Place, alarm_streams, are_abandoned


@dataclass
class Custody:
    """It is stored with the session."""

    place: Place | None = None  # ours, as last configured
    original: Place | None = None  # of the daemon whose state this is a copy of
    original_runs: dict[str, bool] = field(default_factory=dict)  # by broker, as found at the first look
    may_be_stale: bool = False  # alarms may be retained that this state knows nothing of
    succeeds: bool = False  # and the daemon that published those is known to be gone
    former_status: str | None = None  # on a configured status topic, before this state's daemon first connected

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Custody":
        places = {key: Place(*stored[key]) for key in ("place", "original") if stored.get(key)}
        return cls(**{**stored, **places, "original_runs": dict(stored.get("original_runs", {}))})

    def as_json(self) -> dict[str, object]:
        places = {"place": self.place and list(self.place), "original": self.original and list(self.original)}
        return {**vars(self), **places, "original_runs": dict(self.original_runs)}

    def become_copy(self, assumed: Place) -> None:
        """Format 1 does not say where its daemon spoke, so that is `assumed`."""
        place = self.place or assumed
        if not self._yields(place):  # the copy of a trial must spare the same daemon as the trial did
            self.original = place
        self.original_runs, self.may_be_stale, self.succeeds = {}, False, False

    def follow(self, config: Config, place: Place) -> None:
        self.place = place
        if self.original and config.service.alarms.take_over == self.original.client_id:
            self.original, self.may_be_stale, self.succeeds = None, True, True
        if self.original and place.url in self.original_runs and place.alarm_topic == self.original.alarm_topic:
            self._explain(config, self.original, yields=self._yields(place))

    def permitted(self, config: Config, place: Place) -> Config:
        """The configuration, with no alarm messages if they would replace the original's."""
        alarms = config.service.alarms
        if not self._yields(place) or (self.original and alarms.take_over == self.original.client_id):
            return config
        silent = alarms.model_copy(update={"publish": False})
        return replace(config, service=config.service.model_copy(update={"alarms": silent}))

    def for_connecting(self, config: Config) -> Config:
        """The configuration, with the default status topic if its own would replace the original's status."""
        if not (self.place and self._spares_status(self.place)):
            return config
        mqtt = config.service.mqtt.model_copy(update={"status_topic": None})
        return replace(config, service=config.service.model_copy(update={"mqtt": mqtt}))

    @property
    def question(self) -> str | None:
        """The status topic that must be read before the daemon connects."""
        if self.original and self.place:
            in_its_way = self._yields(self.place) or self._spares_status(self.place)
            undecided = in_its_way and self.place.url not in self.original_runs
            if undecided or (self.shares_client_id and self.original_runs.get(self.place.url, True)):
                return self.original.status_topic
        return None

    @property
    def shares_client_id(self) -> bool:
        return bool(self.original and self.place and self.original.client_id == self.place.client_id)

    def answer(self, status: str | None) -> None:
        """On the original's own broker, a status that cannot be read may well be `online`."""
        assert self.original
        assert self.place
        runs = status == "online" or (status is None and self.place.url == self.original.url)
        self.original_runs.setdefault(self.place.url, runs)  # or a trial would take over while the original restarts

    def stale(self, config: Config, retained: Mapping[str, bytes]) -> dict[str, tuple[str, str]]:
        """Of the retained alarms, those that no running daemon can be responsible for: monitor and stream by topic."""
        assert self.place
        abandoned = self.succeeds or are_abandoned(config, self.place, retained, self.former_status or "")
        return alarm_streams(retained) if abandoned else {}

    def _yields(self, place: Place) -> bool:
        same_topic = self.original is not None and place.alarm_topic == self.original.alarm_topic
        return same_topic and self.original_runs.get(place.url, True)

    def _spares_status(self, place: Place) -> bool:
        same_topic = self.original is not None and place.status_topic == self.original.status_topic
        return same_topic and self.original_runs.get(place.url, True)

    @staticmethod
    def _explain(config: Config, original: Place, *, yields: bool) -> None:
        if config.service.alarms.publish:
            log.warning(
                "no alarm messages are published, since the daemon that this state comes from may still be running"
                if yields
                else "publishing in place of the daemon that this state comes from, whose later alarms stay retained",
                advice="give this one an `alarms.topic` of its own or, if it replaces that one, "
                f"set `alarms: {{take_over: {original.client_id}}}`",
            )
