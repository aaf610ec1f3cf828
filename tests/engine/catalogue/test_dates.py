import numpy as np
import pytest

from nextpick.catalogue.catalogue import Catalogue
from nextpick.catalogue.edits import StoredEdit
from nextpick.catalogue.filters import evaluate_filter
from nextpick.catalogue.merge import merge_items
from nextpick.config.filter_syntax import parse_filter
from nextpick.data.attributes import AttributeTable, make_column
from nextpick.data.dataset import ItemSnapshot
from nextpick.data.features import Vocabulary
from nextpick.data.ids import IdMap
from nextpick.errors import ParameterError
from nextpick.runtime.items import check_attribute_values

DATES = {"a": "2023-12-31", "b": "2024-01-05", "c": "2024-01-05T09:00:00Z", "d": None}


def table(kind, values):
    return AttributeTable(IdMap.from_ids(values), {"on": make_column(kind, list(values.values()))})


def snapshot(kind, values):
    return ItemSnapshot(table(kind, values), listed=np.ones(len(values), bool))


def matching(catalogue, test):
    matches = evaluate_filter(parse_filter({"on": test}), catalogue.attributes, len(catalogue))
    return "".join(catalogue.ids.ids(np.flatnonzero(matches)))


@pytest.mark.parametrize(
    ("test", "items"),
    [
        ("2024-01-05", "bc"),
        ("2024-01-05T10:00:00+01:00", "c"),
        ({"$lte": "5 Jan 2024"}, "abc"),
        ({"$gt": "2024-01-05"}, ""),
        ({"$lt": "2024-01-05T08:00:00Z"}, "ab"),
        ({"$gte": "2024"}, "bc"),
        ({"$in": ["2023-12", None]}, "ad"),
        ({"$nin": ["2024", "2024-01-05"]}, "ad"),
        ({"$in": []}, ""),
    ],
)
def test_a_filter_compares_with_the_whole_period_that_it_names(test, items):
    assert matching(Catalogue.from_snapshot(snapshot("date", DATES)), test) == items


@pytest.mark.parametrize("value", ["soon", "03/04/2024", "2024-02-30", 20240105, True])
def test_what_is_no_clear_date_is_refused(value):
    catalogue = Catalogue.from_snapshot(snapshot("date", DATES))
    with pytest.raises(ValueError, match="holds dates"):
        matching(catalogue, {"$gt": value})
    with pytest.raises(ParameterError, match="takes a date"):
        check_attribute_values(catalogue.shapes, [{"on": value}])


def test_a_new_attribute_with_an_iso_date_is_a_date():
    shapes = check_attribute_values({}, [{"on": "2024-01-05", "lot": "2024-01-05-B"}])
    assert shapes == {"on": ("date", 0), "lot": ("category", 0)}


@pytest.mark.parametrize(
    ("kind", "old", "new", "edited", "shown"),
    [
        ("date", "25/01/2021", "2021-01-25", "5 Jan 2024", "2024-01-05"),
        ("date", "25/01/2021", "2021-01-25", "soon", "2021-01-25"),
        ("number", "9.00 USD", 9.0, "5.50 USD", 5.5),
        ("list", "x, y", ["x", "y"], "z", ["z"]),
    ],
)
def test_values_and_edits_outlast_a_change_from_text(kind, old, new, edited, shown):
    last = snapshot("category", {"a": old, "unlisted": old})
    edits = {"a": StoredEdit().patch({"on": edited}, {"on": ("category", 0)}, create=False)}
    merged = merge_items(last, ["a", "unlisted"], table(kind, {"a": new}), edits)
    for catalogue in (Catalogue.from_snapshot(merged), Catalogue.from_snapshot(last, merged)):
        catalogue = catalogue.with_edits(edits)
        assert catalogue.item_document("a")["attributes"] == {"on": shown}
        assert catalogue.item_document("unlisted")["attributes"] == {"on": new}


def test_a_date_s_token_is_its_interval_whatever_kind_the_catalogue_has():
    vocabulary = Vocabulary.fit(table("date", DATES), np.arange(4))
    later = table("category", {"a": "25/01/2021", "b": "2030-01-01", "c": "soon"})
    assert vocabulary.encode(later).tokens[:3, 0].tolist() == [1, 3, 0]
