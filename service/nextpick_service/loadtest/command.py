"""The `nextpick loadtest` command."""

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from functools import partial
from typing import Annotated, Any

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

MAX_RATE = 1_000_000
MAX_SECONDS = 3600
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
    _check_range("--rate", rate, minimum=0.01, maximum=MAX_RATE)
    _check_range("--seconds", seconds, minimum=0.01, maximum=MAX_SECONDS)
    _check_range("--writes", writes, minimum=0, maximum=1)
    if p99 is not None:
        _check_range("--p99", p99, minimum=0, maximum=math.inf)

    results = []
    with _open_traffic(url, common.settings(), writes, key) as traffic:
        run = partial(run_at_rate, traffic, seconds=seconds)
        runs = [run(rate)] if p99 is None else search_highest_rate(run, rate, p99)
        for result in runs:
            note(f"Answered {result.throughput:,.0f} a second of {result.rate:,g}")
            results.append(result)
    common.print_result(_report_json(results, p99), _report_text(results, p99))


def _check_range(flag: str, value: float, minimum: float, maximum: float) -> None:
    if not minimum <= value <= maximum:
        raise InputError(f"{flag} should be from {minimum:,} to {maximum:,}, and is {value:g}.")


@contextmanager
def _open_traffic(
    url: str, settings: Settings, write_share: float, key: str | None
) -> Iterator[TrafficGenerator]:
    """Prepare the traffic for a service, and afterwards erase the visitors that it made up."""
    if "://" not in url:
        url = f"http://{url}"
    try:
        client = httpx.Client(base_url=url, headers=auth_headers(key), trust_env=False)
        traffic = _create_traffic(client, Registry.from_settings(settings), write_share)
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
            if write_share:
                _erase_visitors(client, traffic.visitors)


def _create_traffic(
    client: httpx.Client, registry: Registry, write_share: float
) -> TrafficGenerator:
    """Create traffic that uses only the items of the version that the service is serving.

    An event on any other item would add that item to the service's catalogue.
    """
    served_version = client.get("readyz").raise_for_status().json()["model"]
    key_test_route = "models" if write_share else "recommend?track=false"
    if client.get(key_test_route).status_code in (401, 403):
        raise InputError(
            "The service has keys. Give --key an admin key, which can erase the test's visitors, "
            "or a recommend key with --writes 0."
        )
    if served_version not in registry.version_names():
        warn("--home lacks the version that is served, so made-up visitors replace its users.")
        return TrafficGenerator.from_recommended_items(client, write_share)
    layout = VersionLayout(registry.verified_folder(served_version))
    return TrafficGenerator.from_dataset(client, Dataset.load(layout.data), write_share)


def _erase_visitors(client: httpx.Client, visitors: list[str]) -> None:
    try:
        for visitor in visitors:
            client.delete("users", params={"user": visitor}).raise_for_status()
    except httpx.HTTPError as error:
        warn(f"The visitors that the test made up could not all be erased: {type(error).__name__}.")


def _fastest_passing(results: list[LoadResult], p99: float) -> LoadResult | None:
    passing = [result for result in results if result.meets_target(p99)]
    return max(passing, key=lambda result: result.rate, default=None)


def _report_json(results: list[LoadResult], p99: float | None) -> dict[str, Any]:
    """Report the fastest run that met the target, or else the last run."""
    if p99 is None:
        return asdict(results[-1])
    best = _fastest_passing(results, p99)
    document = asdict(best or results[-1])
    document["highest_rate"] = best.rate if best else None
    document["trials"] = results
    return document


def _report_text(results: list[LoadResult], p99: float | None) -> str:
    paragraphs = [text_table(COLUMNS, [_table_row(result) for result in results])]
    if p99 is not None:
        best = _fastest_passing(results, p99)
        if best is None:
            verdict = "No rate holds it"
        else:
            verdict = f"The highest rate that holds it is {best.rate:,g}"
        paragraphs.append(f"The p99 may be {p99:g} ms. {verdict}.")
    for result in results:
        if result.errors:
            paragraphs.append(f"At {result.rate:,g} the errors were {result.error_causes}.")
    limited_rates = [f"{result.rate:,g}" for result in results if result.generator_limited]
    if limited_rates:
        paragraphs.append(
            f"At {', '.join(limited_rates)} the generator itself was the limit, so the service "
            "may do better. Give the generator a core of its own, or run several."
        )
    return "\n\n".join(paragraphs)


def _table_row(result: LoadResult) -> list[object]:
    percentiles = (result.p50, result.p95, result.p99)
    latencies = ["-" if latency is None else latency for latency in percentiles]
    rate = f"{result.rate:,g}"
    throughput = f"{result.throughput:,.0f}"
    return [rate, throughput, *latencies, result.errors, result.degraded]
