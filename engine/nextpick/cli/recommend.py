"""The `nextpick recommend` command."""

import re
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from nextpick.api.base import as_input_error
from nextpick.catalogue.catalogue import Catalogue
from nextpick.cli.options import CommonOptions
from nextpick.config.rules import SeenMode
from nextpick.config.types import MAX_K
from nextpick.data.values import find_title_attribute
from nextpick.errors import InputError
from nextpick.runtime.export import ExportShard, export_recommendations
from nextpick.runtime.router import ExperimentRouter
from nextpick.runtime.runtime import Runtime, open_runtime
from nextpick.schemas.requests import Query
from nextpick.schemas.responses import Recommendation, recommendation_to_dict
from nextpick.util.batching import run_one
from nextpick.util.console import note, text_table, warn


def recommend(
    common: CommonOptions,
    user: Annotated[str | None, Option(metavar="ID", help="Any user, known or not.")] = None,
    all_users: Annotated[bool, Option("--all", help="Write every user's list to --out.")] = False,
    out: Annotated[Path | None, Option(metavar="FILE", help=".parquet, .csv or .jsonl")] = None,
    shard: Annotated[
        str | None, Option(metavar="I/N", help="With --all: only part I of N, counted from 0.")
    ] = None,
    version: Annotated[
        str | None, Option(metavar="NAME", help="Use this version.", show_default="the live one")
    ] = None,
    k: Annotated[
        int | None, Option("-k", min=1, max=MAX_K, help="How many items.", show_default="10")
    ] = None,
    seen: Annotated[
        SeenMode | None, Option(help="Whether the user's own items may come.", show_default="hide")
    ] = None,
    scenario: Annotated[str | None, Option(metavar="NAME", help="Built in, or your own.")] = None,
    filter_: Annotated[
        str | None, Option("--filter", metavar="JSON", help="Only items that match.")
    ] = None,
    max_age_days: Annotated[
        float | None, Option(metavar="DAYS", help="Leave out items published earlier.")
    ] = None,
    context: Annotated[
        list[str] | None, Option(metavar="NAME:VALUE", help="Such as country:DE. Repeats.")
    ] = None,
    fields: Annotated[
        list[str] | None, Option(metavar="NAME", help="An item attribute to add. Repeats.")
    ] = None,
) -> None:
    """Give one user's list as the service would now, or write everyone's to a file."""
    if all_users:
        flags_agree = user is None and out is not None
    else:
        flags_agree = user is not None and out is None and not shard
    if not flags_agree:
        raise InputError("Give either --user ID, or --all with --out FILE and any --shard.")
    options: dict[str, Any] = {"k": k, "seen": seen, "scenario": scenario, "filter": filter_}
    options |= {"max_age_days": max_age_days, "context": context}
    with as_input_error():
        query = Query(user=user, fields=fields or [], **options)
    export_shard = _parse_shard("0/1" if shard is None else shard)

    with open_runtime(common.settings(), version) as runtime:
        if out is None:
            _print_one_list(runtime, query, common)
        else:
            result = export_recommendations(runtime, query, out, export_shard)
            text = "Wrote {rows:,} rows for {users:,} users to {out}".format(**result)
            common.print_result(result, text)


def recommendation_table(answer: Recommendation, catalogue: Catalogue) -> str:
    """Format a list as a table, with the attributes that were asked for, or else the titles."""
    attributes = [item.attributes or {} for item in answer.items]
    if not any(attributes):
        titles = look_up_titles(catalogue, [item.id for item in answer.items])
        if any(titles):
            attributes = [{"title": title} for title in titles]
    attribute_names = list(attributes[0]) if attributes else []
    rows = [
        (item.id, f"{item.score:.4f}", ", ".join(item.paths), *item_attributes.values())
        for item, item_attributes in zip(answer.items, attributes, strict=True)
    ]
    return text_table(("item", "score", "paths", *attribute_names), rows)


def look_up_titles(catalogue: Catalogue, ids: list[str]) -> list[str]:
    """Return each item's title, or "" where it has none."""
    kinds = {name: attribute.kind for name, attribute in catalogue.attributes.items()}
    title_name = find_title_attribute(kinds)
    column = catalogue.attributes.get(title_name or "")
    if not column:
        return [""] * len(ids)
    titles = [column.value(catalogue.ids.row(item)) for item in ids]
    return [str(title or "") for title in titles]


def _parse_shard(text: str) -> ExportShard:
    match = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text)
    if match:
        shard_index = int(match[1])
        shard_count = int(match[2])
        if shard_index < shard_count:
            return ExportShard(shard_index, shard_count)
    raise InputError(f"--shard {text} is no part. The four parts of four are 0/4 to 3/4.")


def _print_one_list(runtime: Runtime, query: Query, common: CommonOptions) -> None:
    answer = run_one(ExperimentRouter(runtime).answer(query))
    if answer.degraded:
        warn(f"This answer is degraded: {', '.join(answer.degraded)}.")
    if not answer.personalized:
        note(f"Nothing is known of user {query.user}, so this list is not personal.")
    table = recommendation_table(answer, runtime.state.catalogue)
    common.print_result(recommendation_to_dict(answer), table)
