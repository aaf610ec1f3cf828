"""The `nextpick recommend` command."""

import re
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from nextpick.api.base import as_input_error
from nextpick.catalogue.catalogue import Catalogue
from nextpick.cli.options import CommonOptions
from nextpick.cli.user_file import UserFileOptions
from nextpick.config.rules import SeenMode
from nextpick.config.types import MAX_K, Relation
from nextpick.data.values import find_title_attribute
from nextpick.errors import InputError
from nextpick.runtime.export import ExportShard, export_recommendations
from nextpick.runtime.router import ExperimentRouter
from nextpick.runtime.runtime import Runtime, open_runtime
from nextpick.schemas.requests import Query, SimilarQuery
from nextpick.schemas.responses import Recommendation, recommendation_to_dict
from nextpick.util.batching import run_one
from nextpick.util.console import note, text_table, warn


def recommend(
    common: CommonOptions,
    user_file: UserFileOptions,
    user: Annotated[str | None, Option(metavar="ID", help="Any user, known or not.")] = None,
    item: Annotated[
        list[str] | None, Option(metavar="ID", help="List items similar to this one. Repeats.")
    ] = None,
    relation: Annotated[
        Relation | None, Option(help="With --item: what goes with it, or what could replace it.")
    ] = None,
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
    """Give one list as the service would now, or write every user's to a file."""
    if all_users:
        flags_agree = user is None and not item and out is not None
    else:
        has_subject = user is not None or bool(item)
        flags_agree = has_subject and out is None and not shard and user_file.users is None
    if not flags_agree:
        raise InputError(
            "Give either --user ID, or --all with --out FILE and any --users or --shard. "
            "For similar items, give --item ID."
        )
    if relation is not None and not item:
        raise InputError("--relation needs --item ID, the item to which others are related.")
    options: dict[str, Any] = {"k": k, "seen": seen, "scenario": scenario, "filter": filter_}
    options |= {"max_age_days": max_age_days, "context": context, "fields": fields or []}
    with as_input_error():
        query: Query | SimilarQuery = Query(user=user, **options)
        if item:
            query = SimilarQuery(item=item, relation=relation, user=user, **options)
    export_shard = _parse_shard("0/1" if shard is None else shard)
    settings = common.settings()
    listed_users = user_file.read(settings, out)

    with open_runtime(settings, version) as runtime:
        if out is None or isinstance(query, SimilarQuery):
            _print_one_list(runtime, query, common)
        else:
            recipients = user_file.select_recipients(runtime, listed_users)
            users = list(filter(export_shard.has, recipients))
            result = export_recommendations(runtime, query, out, users)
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


def _print_one_list(runtime: Runtime, query: Query | SimilarQuery, common: CommonOptions) -> None:
    answer = run_one(ExperimentRouter(runtime).answer(query))
    if answer.degraded:
        warn(f"This answer is degraded: {', '.join(answer.degraded)}.")
    if isinstance(query, SimilarQuery) and not answer.personalized:
        note(f"Nothing is known of {', '.join(query.item)}, so these items are not similar ones.")
    elif not answer.personalized:
        note(f"Nothing is known of user {query.user}, so this list is not personal.")
    table = recommendation_table(answer, runtime.state.catalogue)
    common.print_result(recommendation_to_dict(answer), table)
