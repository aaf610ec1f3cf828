"""`nextpick recommend`."""

from dataclasses import asdict
from typing import Annotated

from pydantic import ValidationError
from typer import Option

from nextpick.answering.live import open_live
from nextpick.answering.query import MAX_K, Query, Recommendation
from nextpick.cli.options import Common
from nextpick.cli.tables import text_table
from nextpick.config import Seen
from nextpick.data.attributes import Table
from nextpick.errors import InputError
from nextpick.terminal import note, warn


def recommend(
    common: Common,
    user: Annotated[str, Option(metavar="ID", help="Any user, known or not.")],
    k: Annotated[int, Option("-k", min=1, max=MAX_K, help="How many items.")] = 10,
    seen: Annotated[
        Seen | None, Option(help="Whether the user's own items may come.", show_default="hide")
    ] = None,
) -> None:
    """Print one user's recommendations, as the service would answer now."""
    try:
        query = Query(user=user, k=k)
    except ValidationError as error:
        raise InputError(f"--user is not a usable ID: {error.errors()[0]['msg']}.") from error
    with open_live(common.settings(seen=seen)) as live:
        answer = live.recommender.recommend(query)
    if answer.degraded:
        warn(f"This answer is degraded: {', '.join(answer.degraded)}.")
    if not answer.personalized:
        note(f"Nothing is known of user {user}, so these are the popular items.")
    common.show(asdict(answer), recommendation_table(answer, live.recommender.version.data.items))


def titles(items: Table, ids: list[str]) -> list[str]:
    """The items' first text attribute, which is the title in most files."""
    name = next((name for name, kind in items.kinds.items() if kind == "text"), "")
    return [str(title or "") for title in items.values(name, items.ids.rows(ids))]


def recommendation_table(answer: Recommendation, items: Table) -> str:
    names = titles(items, [item.id for item in answer.items])
    rows = [
        (item.id, f"{item.score:.4f}", ", ".join(item.paths), title)
        for item, title in zip(answer.items, names, strict=True)
    ]
    return text_table(("item", "score", "paths", "title" if any(names) else ""), rows)
