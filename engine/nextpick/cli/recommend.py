"""`nextpick recommend`."""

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
    everyone: Annotated[bool, Option("--all", help="Write every user's list to --out.")] = False,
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
    scenario: Annotated[str | None, Option(metavar="NAME", help="One from the config.")] = None,
    filter_: Annotated[
        str | None, Option("--filter", metavar="JSON", help="Only items that match.")
    ] = None,
    fields: Annotated[
        list[str] | None, Option(metavar="NAME", help="An item attribute to add. Repeats.")
    ] = None,
) -> None:
    """Give one user's list as the service would now, or write everyone's to a file."""
    if everyone == (user is not None) or everyone != (out is not None) or (shard and not everyone):
        raise InputError("Give either --user ID, or --all with --out FILE and any --shard.")
    options: dict[str, Any] = {"k": k, "seen": seen, "scenario": scenario, "filter": filter_}
    with as_input_error():
        query = Query(user=user, fields=fields or [], **options)
    part = _shard("0/1" if shard is None else shard)
    with open_runtime(common.settings(), version) as runtime:
        if out is None:
            _show_one(runtime, query, common)
        else:
            result = export_recommendations(runtime, query, out, part)
            common.print_result(
                result, "Wrote {rows:,} rows for {users:,} users to {out}".format(**result)
            )


def _shard(text: str) -> ExportShard:
    found = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text)
    if not found or int(found[1]) >= int(found[2]):
        raise InputError(f"--shard {text} is no part. The four parts of four are 0/4 to 3/4.")
    return ExportShard(int(found[1]), int(found[2]))


def _show_one(runtime: Runtime, query: Query, common: CommonOptions) -> None:
    answer = run_one(ExperimentRouter(runtime).answer(query))
    if answer.degraded:
        warn(f"This answer is degraded: {', '.join(answer.degraded)}.")
    if not answer.personalized:
        note(f"Nothing is known of user {query.user}, so this list is not personal.")
    common.print_result(
        recommendation_to_dict(answer), recommendation_table(answer, runtime.state.catalogue)
    )


def look_up_titles(catalogue: Catalogue, ids: list[str]) -> list[str]:
    attributes = catalogue.attributes
    column = attributes.get(
        find_title_attribute({n: each.kind for n, each in attributes.items()}) or ""
    )
    return [str((column and column.value(catalogue.ids.row(id_))) or "") for id_ in ids]


def recommendation_table(answer: Recommendation, catalogue: Catalogue) -> str:
    ids = [item.id for item in answer.items]
    fields = [item.attributes or {} for item in answer.items]
    if not any(fields) and any(names := look_up_titles(catalogue, ids)):
        fields = [{"title": name} for name in names]
    rows = [
        (item.id, f"{item.score:.4f}", ", ".join(item.paths), *values.values())
        for item, values in zip(answer.items, fields, strict=True)
    ]
    return text_table(("item", "score", "paths", *(fields[0] if fields else ())), rows)
