"""`nextpick inspect` shows how the input is understood."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nextpick.cli.options import CommonOptions
from nextpick.data.segments import MIN_SEGMENT_USERS
from nextpick_training.commands.options import EventFiles, InputOptions
from nextpick_training.ingest.dataset import read_dataset
from nextpick_training.ingest.meanings import describe_meanings
from nextpick_training.ingest.raw_table import quote_value
from nextpick_training.ingest.roles.non_products import are_order_lines, describe_non_products
from nextpick_training.ingest.sources import choose_input_sources

MAX_LISTED_COUNTS = 12


def inspect(
    common: CommonOptions,
    inputs: InputOptions,
    events: EventFiles = None,
) -> None:
    """Say how the input is understood, without training."""
    settings = common.settings(inputs)
    data, report = read_dataset(choose_input_sources(events or [], settings), settings)
    summary = report.summary()
    summary["meanings"] = describe_meanings(data.events, report.rules(settings))
    catalogue_rules = report.rules(settings).catalogue
    ignored = catalogue_rules.ignore
    unlisted = []
    if catalogue_rules.only_listed:
        unlisted = data.items.ids.ids(np.flatnonzero(~data.listed_items))
    if unlisted:
        summary["notes"].append(
            f"Items that only the events have, and that are not shown: {len(unlisted):,}. "
            "To show them, set only_listed = false under [catalogue]."
        )
    summary["non_products"] = {}
    if are_order_lines(report.columns):
        never_shown = {*ignored, *unlisted}
        summary["non_products"] = describe_non_products(data, report.charge_lines, never_shown)
    common.print_result(summary, _format_summary(summary, ignored))


def _format_summary(summary: dict[str, Any], ignored: Sequence[str]) -> str:
    """Lay the summary out as text for people. Empty sections are left out."""
    totals = {name.title(): f"{summary[name]:,}" for name in ("rows", "events", "users", "items")}
    sections = [
        _align(totals | _time_entries(summary)),
        _format_section("Skipped rows", _count_entries(summary["skipped"], summary["rows"])),
        _format_section("Columns", summary["columns"]),
        _format_section("Event types", _type_entries(summary)),
        _format_section("What the events mean", _meaning_entries(summary)),
        *_context_sections(summary),
        _format_section("Item attributes", summary["attributes"]["items"]),
        _format_section("User attributes", summary["attributes"]["users"]),
        _notes_section(summary["notes"]),
        _non_products_section(summary["non_products"], ignored),
    ]
    return "\n\n".join(section for section in sections if section)


def _time_entries(summary: dict[str, Any]) -> dict[str, str]:
    if summary["first"] is None:
        return {"Times": "none, so row order is the order"}
    return {
        "Times": f"{summary['first']} to {summary['last']}, to the {summary['time_resolution']}",
        "Tied": f"{summary['tied_share']:.1%} of events have the time of their user's previous one",
    }


def _type_entries(summary: dict[str, Any]) -> dict[str, str]:
    """Give each event type's count and meaning.

    A type that means more than plain interest comes first, and is listed however rare it is.
    """
    meanings = summary["meanings"]["types"]
    special_counts = {}
    interest_counts = {}
    for name, count in summary["types"].items():
        if meanings[name] == "interest":
            interest_counts[name] = count
        else:
            special_counts[name] = count
    limit = MAX_LISTED_COUNTS + len(special_counts)
    entries = _count_entries(special_counts | interest_counts, summary["events"], limit)
    return {name: f"{text}  {meanings.get(name, 'interest')}" for name, text in entries.items()}


def _meaning_entries(summary: dict[str, Any]) -> dict[str, str]:
    meanings = summary["meanings"]
    entries = _count_entries(meanings["events"], summary["events"])
    if meanings["values"] is not None:
        value_column = summary["columns"]["value"]
        entries[f"({value_column})"] = meanings["values"]
    return entries


def _context_sections(summary: dict[str, Any]) -> list[str]:
    """List, for each context column, the values that will be used and their shares of the users."""
    sections = []
    for name, users_by_value in summary.get("contexts", {}).items():
        entries = _count_entries(users_by_value, summary["users"], limit=len(users_by_value))
        title = f"Context {name}: values with enough users"
        no_values = {"(none)": f"a value needs at least {MIN_SEGMENT_USERS} users"}
        sections.append(_format_section(title, entries or no_values))
    return sections


def _notes_section(notes: Sequence[str]) -> str:
    return "\n  ".join(["Notes", *notes]) if notes else ""


def _non_products_section(non_products: Mapping[str, Any], ignored: Sequence[str]) -> str:
    """List the items that look like charges, and the config that ignores them too."""
    if not non_products:
        return ""
    entries = {
        quote_value(id_): f"{quote_value(item['name'])}, events: {item['events']:,}"
        for id_, item in non_products.items()
    }
    ids = json.dumps([*ignored, *non_products], ensure_ascii=False)
    return (
        f"{_format_section('Items that may be no products', entries)}\n"
        "  They can be recommended. To prevent that, put this in the config file:\n"
        f"    [catalogue]\n    ignore = {ids}"
    )


def _count_entries(
    counts: Mapping[str, int], total: int, limit: int = MAX_LISTED_COUNTS
) -> dict[str, str]:
    """Format each count with its share of `total`. Beyond `limit`, the last entry sums the rest."""
    listed = list(counts.items())
    if len(listed) > limit:
        other_counts = [count for _, count in listed[limit - 1 :]]
        listed = listed[: limit - 1]
        listed.append((f"({len(other_counts):,} others)", sum(other_counts)))
    width = max((len(f"{count:,}") for _, count in listed), default=0)
    return {name: f"{count:>{width},}  {count / total:6.1%}" for name, count in listed}


def _format_section(title: str, entries: Mapping[str, str]) -> str:
    if not entries:
        return ""
    return f"{title}\n{_align(entries, indent='  ')}"


def _align(entries: Mapping[str, str], indent: str = "") -> str:
    """Write one entry on each line, with the names padded to one width."""
    width = max(len(name) for name in entries)
    return "\n".join(f"{indent}{name:<{width}}  {text}" for name, text in entries.items())
