"""Answering all the rows of a page in turn, so that no product is in two of them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nextpick.data.arrays import NO_ROWS, Rows
from nextpick.errors import ParameterError
from nextpick.recommender.loaded_user import LoadedUser, UserLoader
from nextpick.recommender.recommender import Recommender
from nextpick.recommender.state import ServingState
from nextpick.schemas.page import Page, PageQuery, RowQuery
from nextpick.schemas.requests import Query
from nextpick.schemas.responses import Recommendation
from nextpick.util.batching import Batchable


class RoutedRow(NamedTuple):
    """A row of a page, with the recommender of its experiment variant."""

    query: RowQuery
    recommender: Recommender
    loader: UserLoader
    """Rows of the same version have the same loader, and so share a state and a read."""


def answer_page(page: PageQuery, rows: Sequence[RoutedRow]) -> Batchable[Page]:
    """Answer each row as its own route would, with the products of the earlier rows excluded.

    They are masked before the search, so a later row is still full. They are kept for each version,
    because an experiment may give a row one that numbers its items differently.
    """
    users: dict[UserLoader, LoadedUser] = {}
    taken_rows = {row.loader: NO_ROWS for row in rows}
    for loader in taken_rows:
        users[loader] = yield from loader.load(page.user)

    answers: list[Recommendation] = []
    for index, (query, recommender, loader) in enumerate(rows):
        if answers:
            last_items = [item.id for item in answers[-1].items]
            taken_rows = {
                each: np.concatenate((taken, _product_rows(each.state, last_items)))
                for each, taken in taken_rows.items()
            }
        recent = query.recent if isinstance(query, Query) else page.recent
        recommender = users[loader].bind(recommender, recent, taken_rows[loader])
        try:
            if isinstance(query, Query):
                answer = yield from recommender.recommend(query)
            else:
                answer = yield from recommender.similar(query)
        except ParameterError as error:
            raise error.within("rows", index) from error
        answers.append(answer)
    return Page(answers)


def _product_rows(state: ServingState, items: Sequence[str]) -> Rows:
    """Return the rows of these items, and of all others that are the same product as one."""
    return state.catalogue.with_variants(state.catalogue.ids.rows(items))
