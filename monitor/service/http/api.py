"""The endpoints for programs: probes, metrics, a stream's result, and the requests that change something."""

import asyncio
import sqlite3
import time
from contextlib import suppress
from dataclasses import replace
from typing import Any, cast

from aiohttp import web
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4
from pydantic import TypeAdapter, ValidationError

from monitor.config.settings.base import Duration
from monitor.config.settings.http import HttpSettings
from monitor.history.reader import IncidentFilter
from monitor.history.records import ActionName, OperatorAction
from monitor.logs import log
from monitor.model.errors import InputError
from monitor.model.inputs import Action, Mute, Reset, Retire
from monitor.model.results import Result
from monitor.service.fleet import RECENT_SECONDS, FleetReader
from monitor.service.http.charts import Charts
from monitor.service.http.listing import RUNS_LISTED, current_run
from monitor.service.http.peers import Peers
from monitor.service.http.replies import no_such_stream, reply
from monitor.service.http.requests import author, read_body, refuse_unknown, text_in
from monitor.service.metrics import Scrape
from monitor.service.service import Service, TryAgainError

_STREAM = r"/api/streams/{monitor:[^/]+}/{stream:[\s\S]+}"
_DURATION: TypeAdapter[float] = TypeAdapter(Duration)
_LONGEST_MUTE_SECONDS = 366 * 86400


def is_between_runs(result: Result | None) -> bool:
    """An expected or muted stream keeps an empty row when its run ends."""
    return not (result and (result.events or result.active))


class ApiEndpoints:
    def __init__(
        self, service: Service, settings: HttpSettings, fleet: FleetReader, charts: Charts, peers: Peers
    ) -> None:
        self._service, self._settings, self._fleet = service, settings, fleet
        self._charts, self._peers = charts, peers
        self._rendering = asyncio.Lock()  # several at once would take the interpreter away from ingestion

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/-/healthy", self._healthy),
            web.get("/-/ready", self._ready),
            web.get("/metrics", self._metrics),
            web.get(_STREAM, self._result),
            web.post(_STREAM + "/{action:reset|mute|unmute|retire|erase}", self._change),
            web.post("/api/detail/{action:reset|mute|unmute|retire|erase}", self._change),
            web.post("/-/reload", self._reload),
        ]

    async def _healthy(self, _: web.Request) -> web.Response:
        return web.Response(text="healthy\n")

    async def _ready(self, _: web.Request) -> web.Response:
        why = self._service.health.unready
        return web.Response(text="ready\n") if why is None else web.Response(status=503, text=f"not ready: {why}\n")

    async def _metrics(self, request: web.Request) -> web.Response:
        # Counters are copied before streams, so a scrape never counts an event that its posteriors lack.
        live = self._service.health
        counters = {name: getattr(live, name).copy() for name in ("rejected", "observations", "alarms", "runs_ended")}
        health, runs = replace(live, **counters), []
        with suppress(sqlite3.DatabaseError):  # damaged history must not take the other metrics with it
            lately = time.time() - RECENT_SECONDS
            runs = await asyncio.to_thread(self._service.history.runs_with_alarm, RUNS_LISTED, lately)
        scrape = Scrape(
            health=health,
            monitors=self._service.monitors.keys(),
            views=await self._fleet.views(),
            alarmed_runs=runs,
            max_streams=self._settings.max_exported_streams,
            page_url=self._settings.public_url or f"http://{request.host}",
            now=time.time(),
            copied_at=self._fleet.copied_at,
        )
        async with self._rendering:
            body = await asyncio.to_thread(scrape.render, list(self._service.collectors), self._service.give_way)
        response = web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})
        if "gzip" in request.headers.get("Accept-Encoding", ""):
            response.enable_compression(web.ContentCoding.gzip)
        return response

    async def _result(self, request: web.Request) -> web.Response:
        monitor, stream = request.match_info["monitor"], request.match_info["stream"]
        if (answer := await self._peers.pass_on(request, monitor, stream)) is not None:
            return answer
        result = await self._service.read_stream(monitor, stream, lambda engine: engine.result(stream))
        history = self._service.history
        if is_between_runs(result) and (run := await asyncio.to_thread(current_run, history, monitor, stream)):
            return reply(run.verdict().result() | ({"muted_until": result.muted_until} if result else {}))
        return reply(result.as_json()) if result else no_such_stream(monitor, stream)

    async def _change(self, request: web.Request) -> web.Response:
        """The names are in the path, or for a browser, which would rewrite some paths, in the query."""
        in_path, action = "stream" in request.match_info, request.match_info["action"]
        names: Any = request.match_info if in_path else request.query
        monitor, stream, own = names.get("monitor", ""), names.get("stream", ""), ["for"] * (action == "mute")
        refuse_unknown(request.query, own if in_path else [*own, "monitor", "stream"])
        body = await read_body(request, "by", "reason", *own)
        lasting = str(body.get("for", request.query.get("for", "1h")))
        until = time.time() + _mute_seconds(lasting) if action == "mute" else None
        by, reason = author(request, body), text_in(body, "reason")
        done = OperatorAction(cast(ActionName, action), by, monitor, stream, text=reason, until=until)

        inputs: dict[str, Action] = {"reset": Reset(stream), "retire": Retire(stream)}
        fields = {"action": action, "monitor": monitor, "stream": stream, "client": request.remote, "by": by}
        try:
            if action != "erase" and (answer := await self._peers.pass_on(request, monitor, stream)) is not None:
                return answer
            if action == "erase" or not await self._service.apply(inputs.get(action, Mute(stream, until)), done):
                if not await asyncio.to_thread(self._concerns_history, done):
                    return no_such_stream(monitor, stream)
                await self._service.note(done)
        except TryAgainError as error:  # a later commit may yet make the change
            log.warning("a requested change was not committed", **fields, cause=str(error))
            raise
        self._charts.forget()
        log.info("stream changed on request", **fields)
        return reply({"monitor": monitor, "stream": stream, "done": action, **({"until": until} if until else {})})

    def _concerns_history(self, done: OperatorAction) -> bool:
        """Whether an action means something though no engine holds its stream."""
        history = self._service.history
        if done.action == "erase":
            known = done.monitor in self._service.monitors or done.monitor in history.monitors()
            return bool(done.stream and (known or history.incidents(IncidentFilter(done.monitor, done.stream), 1)))
        return done.action == "retire" and current_run(history, done.monitor, done.stream) is not None

    async def _reload(self, _: web.Request) -> web.Response:
        await self._service.reload()
        return reply({"done": "reload"})


def _mute_seconds(text: str) -> float:
    try:
        seconds = _DURATION.validate_python(text)
    except ValidationError:
        raise InputError(f"for: {text!r} is not a duration such as 90s, 30m, 2h or 7d") from None
    if seconds > _LONGEST_MUTE_SECONDS:
        raise InputError("for: a stream can be muted for a year at most")
    return seconds
