"""`nextpick inspect`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from nextpick.cli.options import Common
from nextpick_training.commands.options import InputOptions
from nextpick_training.reading import read_dataset

MOST_LISTED = 12


def inspect(
    events: Annotated[list[Path], Argument(help="Event files, or a MovieLens folder.")],
    common: Common,
    inputs: InputOptions,
) -> None:
    """Say how the input is understood, without training."""
    _, report = read_dataset(events, common.settings(inputs))
    summary = report.summary()
    common.show(summary, _describe(summary))


def _describe(summary: dict[str, Any]) -> str:
    counts = {name.title(): f"{summary[name]:,}" for name in ("rows", "events", "users", "items")}
    sections = [
        _aligned(counts | _times(summary)),
        _section("Skipped rows", _counts(summary["skipped"], summary["rows"])),
        _section("Columns", summary["columns"]),
        _section("Event types", _counts(summary["types"], summary["events"])),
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


def _counts(counts: Mapping[str, int], total: int) -> dict[str, str]:
    listed = list(counts.items())
    if len(listed) > MOST_LISTED:
        others = [count for _, count in listed[MOST_LISTED - 1 :]]
        listed[MOST_LISTED - 1 :] = [(f"({len(others):,} others)", sum(others))]
    width = max((len(f"{count:,}") for _, count in listed), default=0)
    return {name: f"{count:>{width},}  {count / total:6.1%}" for name, count in listed}


def _section(title: str, entries: Mapping[str, str]) -> str:
    return f"{title}\n{_aligned(entries, indent='  ')}" if entries else ""


def _aligned(entries: Mapping[str, str], indent: str = "") -> str:
    width = max(map(len, entries))
    return "\n".join(f"{indent}{name:<{width}}  {text}" for name, text in entries.items())
