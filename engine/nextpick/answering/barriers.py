"""What keeps an item out of one answer. The gate and its explanation read the same list."""

from nextpick.answering.brief import Brief
from nextpick.answering.cursor import SHIFT
from nextpick.answering.gate import Gate
from nextpick.answering.past import Past
from nextpick.answering.view import View
from nextpick.data.arrays import Rows
from nextpick.data.ids import UNKNOWN


def gate_for(view: View, brief: Brief, past: Past, now: int) -> Gate:
    gate = view.stock.showable_to(past.history.items, now)
    for matching in brief.filters:
        gate &= matching
    return gate.without(*_blocked(view, brief, past).values())


def barrier_to(row: int, view: View, brief: Brief, past: Past, now: int) -> str | None:
    if row == UNKNOWN:
        return "unknown"
    is_own = row in past.history.items
    barriers = [
        *(bar for bar in view.stock.bars_to(row, now) if not (bar == "unconfirmed" and is_own)),
        *(name for name, rows in _blocked(view, brief, past).items() if row in rows),
        *("filter" for matching in brief.filters if not matching.allows(row)),
    ]
    return barriers[0] if barriers else None


def _blocked(view: View, brief: Brief, past: Past) -> dict[str, Rows]:
    ids, blocked = view.catalogue.ids, {}
    if brief.exclude:
        blocked["excluded"] = ids.rows(brief.exclude)
    if len(past.disliked):
        blocked["disliked"] = past.disliked
    if brief.seen == "hide":
        blocked["seen"] = past.seen
    if len(brief.shown):
        blocked["earlier_page"] = ids.rows_by_prefix(brief.shown, SHIFT)
    return blocked
