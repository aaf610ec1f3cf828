"""Repeat the replay of moving_sites.py over HTTP, and check that it agrees with the offline one.

    python benchmarks/http_replay.py NAME EVENTS --home FOLDER [--cases N] [--first N]

FOLDER holds the version that moving_sites.py trained, and is only read. A real `nextpick serve`
gets the items, events and requests in order, while faketime moves its clock. The exit status is 1
if the two replays disagree.
"""

import argparse
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx
import numpy as np
from fake_clock import SteppedClock
from moving_sites import PROTOCOLS, build_holdout, read_log, recommend_with_nextpick
from rig import API_KEY, Server, running_server
from verdicts import Verdict, report_and_exit

from nextpick.config.auth import auth_headers
from nextpick.data.arrays import Bools, Rows
from nextpick.data.dataset import Dataset
from nextpick.data.events import to_iso
from nextpick.recall.paths import EXPLORATION_SOURCE
from nextpick.settings_loader import load_settings
from nextpick.util.console import note, text_table
from nextpick_training.common.metrics import K, build_hit_matrix, ndcg
from nextpick_training.common.splits import MAX_REPLAY_CASES
from nextpick_training.evaluation.holdout import Holdout
from nextpick_training.evaluation.scorer import NO_ITEM
from nextpick_training.report.text import format_metric

MAX_EVENTS_PER_REQUEST = 1000
TIMEOUT_SECONDS = 60
MAX_NDCG_DIFFERENCE = 0.005
"""This is half of the sampling error that the replay's own figures have."""
MIN_SHARE_ALIKE = 0.95


class SiteClient:
    """Sends a log's items, events and requests to a service, each at its own time."""

    def __init__(self, http: httpx.Client, clock: SteppedClock, data: Dataset) -> None:
        self._http = http
        self._clock = clock
        self._data = data
        self._unsent: list[int] = []

    def add_event(self, event: int) -> None:
        """Queue an event of the log. It is sent before the next item or request."""
        self._unsent.append(event)
        if len(self._unsent) == MAX_EVENTS_PER_REQUEST:
            self._send_events()

    def put_item(self, event: int) -> None:
        """Add an event's item to the catalogue, at the time of that event."""
        self._advance_to(event)
        self._call("PUT", "/items", json={"id": self._describe(event)["item"]})

    def recommend(self, event: int) -> list[dict[str, Any]]:
        """Return the items that an event's user is offered just before it."""
        self._advance_to(event)
        query = {"user": self._describe(event)["user"], "k": K, "seen": "hide"}
        answer = self._call("GET", "/recommend", params=query)
        if answer["degraded"]:
            sys.exit(f"An answer was degraded: {', '.join(answer['degraded'])}")
        return list(answer["items"])

    def _advance_to(self, event: int) -> None:
        self._send_events()
        self._move_clock(event)

    def _send_events(self) -> None:
        if self._unsent:
            self._move_clock(self._unsent[-1])
            self._call("POST", "/events", json=list(map(self._describe, self._unsent)))
            self._unsent.clear()

    def _move_clock(self, event: int) -> None:
        self._clock.move_to(int(self._data.events.times[event]))

    def _describe(self, event: int) -> dict[str, str]:
        data = self._data
        return {
            "user": data.users.ids.id(int(data.events.users[event])),
            "item": data.items.ids.id(int(data.events.items[event])),
            "time": to_iso(int(data.events.times[event])),
        }

    def _call(self, method: str, route: str, **options: Any) -> Any:
        response = self._http.request(method, route, **options)
        if not response.is_success:
            sys.exit(f"{method} {route} gave {response.status_code}: {response.text}")
        return response.json()


@contextmanager
def serve(home: Path, clock: SteppedClock) -> Iterator[tuple[Server, httpx.Client]]:
    """Run the service on this clock. A pause of a busy machine must not pass for an outage."""
    variables = clock.variables | {
        "NEXTPICK_KEYS__ADMIN": API_KEY,
        "NEXTPICK_STORE_TIMEOUT_MS": "10000",
    }
    command = [sys.executable, "-m", "nextpick", "serve", "--home", str(home)]
    headers = auth_headers(API_KEY)
    with (
        running_server(command, variables) as server,
        httpx.Client(
            base_url=server.url, headers=headers, timeout=TIMEOUT_SECONDS, trust_env=False
        ) as http,
    ):
        yield server, http


def play(holdout: Holdout, site: SiteClient) -> tuple[Rows, Bools]:
    """Return the [cases, K] lists that the service gave, and which slots had an item on trial."""
    data = holdout.data
    log = data.events
    case_of_event = {case.start: index for index, case in enumerate(holdout.cases)}
    last_time = log.times[list(case_of_event)].max()
    played = np.flatnonzero(~holdout.split.is_training & (log.times <= last_time))
    item_exists = holdout.is_in_catalogue.copy()

    lists = np.full((len(holdout.cases), K), NO_ITEM, np.int32)
    is_trial = np.zeros(lists.shape, bool)
    for event in played[np.argsort(log.times[played], kind="stable")].tolist():
        if event in case_of_event:
            for slot, item in enumerate(site.recommend(event)):
                lists[case_of_event[event], slot] = data.items.ids.row(item["id"])
                is_trial[case_of_event[event], slot] = EXPLORATION_SOURCE in item["paths"]
        if not item_exists[log.items[event]]:
            site.put_item(event)
            item_exists[log.items[event]] = True
        site.add_event(event)
    return lists, is_trial


def compare(holdout: Holdout, offline: Rows, served: Rows, is_trial: Bools) -> list[Verdict]:
    """Print both replays' results, and judge them. The offline replay has no exploration."""
    targets = [case.targets for case in holdout.cases]
    offline_score, served_score = (
        ndcg(build_hit_matrix(list(lists), targets), np.ones(len(targets), int)).mean()
        for lists in (offline, served)
    )
    is_same = served == offline
    share_alike = (is_same | is_trial).all(axis=1).mean()
    table = [
        ("NDCG@10 offline", format_metric(offline_score)),
        ("NDCG@10 over HTTP", format_metric(served_score)),
        ("identical lists", f"{is_same.all(axis=1).mean():.1%}"),
        ("lists with a new item on trial", f"{is_trial.any(axis=1).mean():.1%}"),
    ]
    print(text_table((f"{len(targets):,} cases", ""), table), end="\n\n")

    difference = served_score - offline_score
    return [
        Verdict(
            f"NDCG@10 within {MAX_NDCG_DIFFERENCE} of the offline replay's",
            f"{difference:+.4f}",
            abs(difference) <= MAX_NDCG_DIFFERENCE,
        ),
        Verdict(
            f"{MIN_SHARE_ALIKE:.0%} of the lists identical, apart from a trial's slot",
            f"{share_alike:.1%}",
            share_alike >= MIN_SHARE_ALIKE,
        ),
    ]


def main() -> None:
    """Run the command line that the module's docstring describes."""
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("name", choices=PROTOCOLS)
    parser.add_argument("events", type=Path)
    parser.add_argument("--home", type=Path, required=True, help="as given to moving_sites.py")
    parser.add_argument("--cases", type=int, default=MAX_REPLAY_CASES, help="how many to sample")
    parser.add_argument("--first", type=int, help="stop after this many of the sampled cases")
    args = parser.parse_args()
    if not (args.home / "models").is_dir():
        parser.error(f"{args.home} has no models. Run moving_sites.py with this --home first.")
    protocol = PROTOCOLS[args.name]

    data, cut_time = read_log(args.events, protocol)
    holdout = build_holdout(data, cut_time, protocol, args.cases)
    cases = sorted(holdout.cases, key=lambda case: data.events.times[case.start])
    holdout = replace(holdout, cases=cases[: args.first])
    with TemporaryDirectory() as folder:
        home = Path(folder, "home")
        shutil.copytree(args.home / "models", home / "models")
        clock = SteppedClock(Path(folder, "clock"), cut_time)
        note(f"Playing {len(holdout.cases):,} cases offline")
        offline = recommend_with_nextpick(holdout, load_settings(home=home))
        note("Playing them over HTTP")
        with serve(home, clock) as (server, http):
            served, is_trial = play(holdout, SiteClient(http, clock, data))
            live_count = server.pipeline_requests()["live"]
    print(f"The live pipeline served {live_count:,} of the requests over HTTP.")
    report_and_exit(compare(holdout, offline, served, is_trial))


if __name__ == "__main__":
    main()
