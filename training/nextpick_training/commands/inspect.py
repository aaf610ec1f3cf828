"""`nextpick inspect`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from nextpick.cli.options import CommonOptions
from nextpick_training.commands.options import InputOptions
from nextpick_training.ingest.dataset import read_dataset
from nextpick_training.ingest.meanings import describe_meanings

MAX_LISTED = 12


def inspect(
    events: Annotated[list[Path], Argument(help="Event files, or a MovieLens folder.")],
    common: CommonOptions,
    inputs: InputOptions,
) -> None:
    """Say how the input is understood, without training."""
    settings = common.settings(inputs)
    data, report = read_dataset(events, settings)
    summary = report.summary()
    summary["meanings"] = describe_meanings(data.events, report.rules(settings))
    common.print_result(summary, _describe(summary))


def _describe(summary: dict[str, Any]) -> str:
    counts = {name.title(): f"{summary[name]:,}" for name in ("rows", "events", "users", "items")}
    sections = [
        _aligned(counts | _times(summary)),
        _section("Skipped rows", _counts(summary["skipped"], summary["rows"])),
        _section("Columns", summary["columns"]),
        _section("Event types", _types(summary)),
        _section("What the events mean", _meanings(summary)),
        _section("Item attributes", summary["attributes"]["items"]),
        _section("User attributes", summary["attributes"]["users"]),
    ]
    return "\n\n".join(filter(None, sections))


def _times(summary: dict[str, Any]) -> dict[str, str]:
    if summary["first"] is None:
        return {"Times": "none, so row order is the order"}
    return {
        "Times": f"{summary['first']} to {summary['last']}, to the {summary['time_resolution']}",
        "Tied": f"{summary['tied_share']:.1%} of events have the time of their user's previous one",
    }


def _types(summary: dict[str, Any]) -> dict[str, str]:
    """A type that is not plain interest is always listed, however rare it is."""
    meanings = summary["meanings"]["types"]
    listed = sorted(summary["types"].items(), key=lambda each: meanings[each[0]] == "interest")
    shown = MAX_LISTED + sum(means != "interest" for means in meanings.values())
    lines = _counts(dict(listed), summary["events"], shown)
    return {name: f"{line}  {meanings.get(name, 'interest')}" for name, line in lines.items()}


def _meanings(summary: dict[str, Any]) -> dict[str, str]:
    meanings = summary["meanings"]
    lines = _counts(meanings["events"], summary["events"])
    if meanings["values"] is not None:
        lines[f"({summary['columns']['value']})"] = meanings["values"]
    return lines


def _counts(counts: Mapping[str, int], total: int, most: int = MAX_LISTED) -> dict[str, str]:
    listed = list(counts.items())
    if len(listed) > most:
        others = [count for _, count in listed[most - 1 :]]
        listed[most - 1 :] = [(f"({len(others):,} others)", sum(others))]
    width = max((len(f"{count:,}") for _, count in listed), default=0)
    return {name: f"{count:>{width},}  {count / total:6.1%}" for name, count in listed}


def _section(title: str, entries: Mapping[str, str]) -> str:
    return f"{title}\n{_aligned(entries, indent='  ')}" if entries else ""


def _aligned(entries: Mapping[str, str], indent: str = "") -> str:
    width = max(map(len, entries))
    return "\n".join(f"{indent}{name:<{width}}  {text}" for name, text in entries.items())
