"""The `nextpick audience` command."""

from collections.abc import Iterator
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from nextpick.api.base import as_input_error
from nextpick.cli.options import CommonOptions
from nextpick.cli.user_file import UserFileOptions
from nextpick.config.rules import SeenMode
from nextpick.runtime.audience import find_audience
from nextpick.runtime.runtime import open_runtime
from nextpick.runtime.table_files import write_table
from nextpick.schemas.audience import DEFAULT_AUDIENCE_SIZE, Audience, AudienceQuery
from nextpick.util.console import note, text_table, track_progress

COLUMNS = {
    "user": "VARCHAR",
    "rank": "INTEGER",
    "item": "VARCHAR",
    "score": "DOUBLE",
    "position": "INTEGER",
}


def audience(
    common: CommonOptions,
    user_file: UserFileOptions,
    item: Annotated[str, Option(metavar="ID", help="The item to find users for.")],
    k: Annotated[int, Option("-k", "--count", min=1, help="How many users.")] = (
        DEFAULT_AUDIENCE_SIZE
    ),
    out: Annotated[Path | None, Option(metavar="FILE", help=".parquet, .csv or .jsonl")] = None,
    seen: Annotated[
        SeenMode | None,
        Option(help="Whether users who have had the item may come.", show_default="hide"),
    ] = None,
    version: Annotated[
        str | None, Option(metavar="NAME", help="Use this version.", show_default="the live one")
    ] = None,
) -> None:
    """Find the users who are most likely to want an item, for a campaign."""
    with as_input_error():
        query = AudienceQuery(item=item, k=k, seen=seen)
    settings = common.settings()
    listed_users = user_file.read(settings, out)

    with open_runtime(settings, version) as runtime:
        if listed_users is not None:
            recipients = user_file.select_recipients(runtime, listed_users)
            query = query.model_copy(update={"users": recipients})

        @cache
        def find() -> Audience:
            runtime.embed_new_texts(seconds=float("inf"))
            return find_audience(runtime, query, partial(track_progress, label="batches of users"))

        def rows() -> Iterator[list[Any]]:
            for rank, member in enumerate(find().users, start=1):
                yield [member.user, rank, item, member.score, member.position]

        # The search runs when the first row is taken, and so after --out has been checked.
        location = None if out is None else write_table(out, COLUMNS, rows())
        found = find()

    count = len(found.users)
    if count < k:
        note(f"Only {count:,} users may be shown this item and have a history or attributes.")
    if location is None:
        common.print_result(asdict(found), _audience_table(found))
    else:
        summary = {"out": location, "model": found.model, "item": item, "users": count}
        common.print_result(summary, f"Wrote {count:,} users to {location}")


def _audience_table(found: Audience) -> str:
    rows = [(member.user, f"{member.score:.4f}", member.position or "") for member in found.users]
    return text_table(("user", "score", "position"), rows)
