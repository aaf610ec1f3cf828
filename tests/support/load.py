"""What the fault tests share. `make faults` runs them at full size, and only then judges time."""

import asyncio
import gc
import os
import random
import shutil
import threading
import time
from contextlib import closing
from typing import NamedTuple

import httpx
import numpy as np
import orjson
import psutil
import uvloop

from nextpick.stages.workspace import open_workspace
from nextpick_service.loadtest.connections import HttpConnectionPool
from tests.support import shop

FULL = os.environ.get("FAULTS") == "full"


def sized(short, full):
    return full if FULL else short


NO_SHEDDING = sized({"NEXTPICK_MAX_WAIT_MS": "600000"}, {})
"""For a service that must answer all of a `Load`, whose requests pile up if the machine pauses."""


def figure(name, value, most=None):
    """A measurement. Beside other tests it would be noise, so only the full form judges it."""
    if FULL:
        print(
            f"\n  {name}: {value:,.4g}" + ("" if most is None else f" (at most {most:g})"), end=""
        )
        assert most is None or value <= most, name


def family(service):
    supervisor = psutil.Process(service.process.pid)
    return [supervisor, *supervisor.children(recursive=True)]


def megabytes(service):
    return sum(each.memory_full_info().uss for each in family(service)) / 1e6


def publish_copy(registry, without_path=None, **changes):
    """Of the live version, under a new name and with these changes to its metadata."""
    live = registry.require_live_version()
    with open_workspace(registry.drafts) as workspace:
        shutil.copytree(registry.verified_folder(live), workspace.draft.root)
        if without_path:
            shutil.rmtree(workspace.draft.paths / without_path)
        metadata = registry.manifest(live).metadata.model_copy(update=changes)
        return registry.publish(workspace.draft.root, metadata).version


class Outcome(NamedTuple):
    began: float
    seconds: float
    status: int | str
    answer: dict


def read(k=10):
    query = f"user=u{random.randrange(shop.USERS)}&k={k}"
    return f"GET /recommend?{query} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()


def write():
    body = orjson.dumps({"user": f"w{random.randrange(1000)}", "item": "a1-1"})
    head = "POST /events HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


class Load(threading.Thread):
    """Requests at `rate` whether or not they are answered, or else from `callers` who wait."""

    def __init__(self, service, rate=0, request=read, callers=0):
        super().__init__()
        self.rate, self.outcomes, self._stopping = rate, [], False
        self._url, self._request, self._callers = httpx.URL(service.url), request, callers

    def __enter__(self):
        """The collector's passes over a flood's outcomes would count as the service's latency."""
        gc.disable()
        self.start()
        return self

    def __exit__(self, *_):
        self._stopping = True
        self.join()
        gc.enable()

    def run(self):
        uvloop.run(self._run())

    def statuses(self):
        return {each.status for each in self.outcomes}

    def seconds(self, percentile, status=200, since=0.0):
        found = [o.seconds for o in self.outcomes if o.status == status and o.began >= since]
        return np.percentile(found, percentile)

    async def _run(self):
        with closing(HttpConnectionPool(self._url, max_connections=4000)) as connections:
            async with asyncio.TaskGroup() as group:
                for _ in range(self._callers):
                    group.create_task(self._keep_asking(connections))
                due = time.monotonic()
                while self.rate and not self._stopping:
                    group.create_task(self._ask(connections, due))
                    due += random.expovariate(self.rate)
                    if (ahead := due - time.monotonic()) > 0:
                        await asyncio.sleep(ahead)

    async def _keep_asking(self, connections):
        while not self._stopping:
            await self._ask(connections, time.monotonic())

    async def _ask(self, connections, began):
        try:
            async with asyncio.timeout(60):
                reply = await connections.send(self._request())
            status, answer = reply.status, orjson.loads(reply.body)
            answer.pop("items", None)
        except OSError as error:
            status, answer = repr(error), {}
        self.outcomes.append(Outcome(began, time.monotonic() - began, status, answer))
