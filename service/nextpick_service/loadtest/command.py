"""`nextpick loadtest`."""

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from functools import partial
from typing import Annotated

import httpx
from typer import Argument, Option

from nextpick.cli.options import CommonOptions
from nextpick.config.auth import auth_headers
from nextpick.config.settings import Settings
from nextpick.data.dataset import Dataset
from nextpick.errors import InputError
from nextpick.registry.layout import VersionLayout
from nextpick.registry.registry import Registry
from nextpick.util.console import note, text_table, warn
from nextpick_service.loadtest.runner import LoadResult, run_at_rate, search_highest_rate
from nextpick_service.loadtest.traffic import TrafficGenerator

MAX_RATE, MAX_SECONDS = 1_000_000, 3600
COLUMNS = ("rate", "answered/s", "p50 ms", "p95 ms", "p99 ms", "errors", "degraded")


def loadtest(
    url: Annotated[str, Argument(help="The service, such as http://127.0.0.1:8000.")],
    common: CommonOptions,
    rate: Annotated[float, Option(help="Requests a second.")] = 100,
    seconds: Annotated[float, Option(help="How long each rate is held.")] = 10,
    writes: Annotated[float, Option(help="The share of requests that send an event.")] = 0.1,
    p99: Annotated[
        float | None, Option(metavar="MS", help="Search for the highest rate that holds this.")
    ] = None,
    key: Annotated[
        str | None, Option(envvar="NEXTPICK_KEY", help="An admin key, if the service has keys.")
    ] = None,
) -> None:
    """Load-test a running service, with the users and items of its version in --home."""
    _check("--rate", rate, 0.01, MAX_RATE)
    _check("--seconds", seconds, 0.01, MAX_SECONDS)
    _check("--writes", writes, 0, 1)
    _check("--p99", 0 if p99 is None else p99, 0, math.inf)
    trials = []
    with _traffic_for(url, common.settings(), writes, key) as traffic:
        trial_at = partial(run_at_rate, traffic, seconds=seconds)
        for trial in (
            map(trial_at, [rate]) if p99 is None else search_highest_rate(trial_at, rate, p99)
        ):
            note(f"Answered {trial.throughput:,.0f} a second of {trial.rate:,g}")
            trials.append(trial)
    held = [each for each in trials if p99 is not None and each.meets_target(p99)]
    best = max(held, key=lambda each: each.rate, default=trials[-1])
    document, lines = asdict(best), [text_table(COLUMNS, list(map(_row, trials)))]
    if p99 is not None:
        document |= {"highest_rate": best.rate if held else None, "trials": trials}
        found = f"The highest rate that holds it is {best.rate:,g}" if held else "No rate holds it"
        lines.append(f"The p99 may be {p99:g} ms. {found}.")
    lines += [f"At {t.rate:,g} the errors were {t.error_causes}." for t in trials if t.errors]
    if limited := [f"{each.rate:,g}" for each in trials if each.generator_limited]:
        lines.append(
            f"At {', '.join(limited)} the generator itself was the limit, so the service may do "
            "better. Give the generator a core of its own, or run several."
        )
    common.print_result(document, "\n\n".join(lines))


def _check(flag: str, value: float, least: float, most: float) -> None:
    if not least <= value <= most:
        raise InputError(f"{flag} should be from {least:,} to {most:,}, and is {value:g}.")


def _row(trial: LoadResult) -> list[object]:
    times = ("-" if each is None else each for each in (trial.p50, trial.p95, trial.p99))
    return [f"{trial.rate:,g}", f"{trial.throughput:,.0f}", *times, trial.errors, trial.degraded]


@contextmanager
def _traffic_for(
    url: str, settings: Settings, writes: float, key: str | None
) -> Iterator[TrafficGenerator]:
    """The made-up visitors are erased afterwards."""
    try:
        url = url if "://" in url else f"http://{url}"
        client = httpx.Client(base_url=url, headers=auth_headers(key), trust_env=False)
        traffic = _traffic(client, Registry.from_settings(settings), writes)
    except (httpx.HTTPError, httpx.InvalidURL, ValueError, LookupError) as error:
        raise InputError(
            f"No nextpick service is ready at that URL ({type(error).__name__}). "
            "Start `nextpick serve`, and give its address, such as http://127.0.0.1:8000."
        ) from error
    if not traffic.items:
        raise InputError("The service recommends nothing, so there is no item to ask about.")
    with closing(client):
        try:
            yield traffic
        finally:
            _erase(client, traffic.visitors if writes else [])


def _traffic(client: httpx.Client, registry: Registry, writes: float) -> TrafficGenerator:
    """An event on another site's item would add that item to this one's catalogue."""
    served = client.get("readyz").raise_for_status().json()["model"]
    if client.get("models" if writes else "recommend?track=false").status_code in (401, 403):
        raise InputError(
            "The service has keys. Give --key an admin key, which can erase the test's visitors, "
            "or a recommend key with --writes 0."
        )
    if served not in registry.version_names():
        warn("--home lacks the version that is served, so made-up visitors stand in for its users.")
        return TrafficGenerator.from_recommended_items(client, writes)
    data = Dataset.load(VersionLayout(registry.verified_folder(served)).data)
    return TrafficGenerator.from_dataset(client, data, writes)


def _erase(client: httpx.Client, visitors: list[str]) -> None:
    try:
        for visitor in visitors:
            client.delete("users", params={"user": visitor}).raise_for_status()
    except httpx.HTTPError as error:
        warn(f"The visitors that the test made up could not all be erased: {type(error).__name__}.")
