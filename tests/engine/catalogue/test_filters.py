import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nextpick.catalogue.catalogue import Catalogue
from nextpick.catalogue.edits import StoredEdit
from nextpick.catalogue.filters import evaluate_filter
from nextpick.config.filter_syntax import parse_filter
from nextpick.data.dataset import ItemSnapshot
from tests.support.shop import table

KINDS = {"price": "number", "brand": "category", "tags": "list", "sale": "boolean"}
WORDS = st.sampled_from(["a", "b", "é", "10"])
OPERANDS = {
    "price": st.sampled_from([-1.5, 0.0, 2.0]),
    "brand": WORDS,
    "tags": WORDS,
    "sale": st.booleans(),
}
VALUES = OPERANDS | {"tags": st.lists(WORDS, min_size=1, max_size=3, unique=True)}
ITEM = st.fixed_dictionaries({name: st.none() | values for name, values in VALUES.items()})
ORDERS = {"$lt": operator.lt, "$lte": operator.le, "$gt": operator.gt, "$gte": operator.ge}


def conditions(name):
    value = st.none() | OPERANDS[name]
    tests = {"$eq": value, "$ne": value, "$exists": st.booleans()}
    tests |= dict.fromkeys(("$in", "$nin"), st.lists(value, max_size=3))
    tests |= dict.fromkeys(() if name == "sale" else ORDERS, OPERANDS[name])
    single = st.one_of(st.tuples(st.just(test), operands) for test, operands in tests.items())
    return value | st.lists(single, min_size=1, max_size=2).map(dict)


FILTERS = st.recursive(
    st.fixed_dictionaries({}, optional={name: conditions(name) for name in KINDS}),
    lambda inner: st.dictionaries(
        st.sampled_from(["$and", "$or"]), st.lists(inner, min_size=1, max_size=2), max_size=2
    ),
    max_leaves=4,
)


def holds(value, test, operand):
    values = value if isinstance(value, list) else [value]
    if test in ORDERS:
        return value is not None and any(ORDERS[test](element, operand) for element in values)
    if test == "$exists":
        return (value is not None) == operand
    among = any(
        element in (operand if test in ("$in", "$nin") else [operand]) for element in values
    )
    return among == (test in ("$eq", "$in"))


def reference(item, document):
    return all(
        {"$and": all, "$or": any}[key](reference(item, part) for part in wanted)
        if key.startswith("$")
        else all(
            holds(item.get(key), *test)
            for test in (wanted if isinstance(wanted, dict) else {"$eq": wanted}).items()
        )
        for key, wanted in document.items()
    )


def catalogue_of(items):
    rows = [(str(n), *(item[name] for name in KINDS)) for n, item in enumerate(items)]
    return Catalogue.from_snapshot(ItemSnapshot(table(rows, **KINDS), np.ones(len(rows), bool)))


@settings(max_examples=200)
@given(
    st.lists(ITEM, min_size=1, max_size=6),
    st.lists(st.dictionaries(st.integers(0, 9).map(str), ITEM, max_size=5), max_size=6),
    FILTERS,
)
def test_a_filter_matches_as_a_plain_reading_does_through_any_edits(file_items, batches, document):
    catalogue = catalogue_of(file_items)
    items = {str(n): item for n, item in enumerate(file_items)}
    for batch in batches:
        catalogue = catalogue.with_edits(
            {id_: StoredEdit().put(item, {}) for id_, item in batch.items()}
        )
        items |= batch
    found = evaluate_filter(parse_filter(document), catalogue.attributes, len(catalogue))
    wanted = {id_ for id_, item in items.items() if reference(item, document)}
    assert set(catalogue.ids.ids(np.flatnonzero(found))) == wanted
    for id_, item in items.items():
        assert catalogue.item_document(id_)["attributes"] == {
            k: v for k, v in item.items() if v is not None
        }


def nested(depth):
    return {"$or": [nested(depth - 1)]} if depth else {}


@pytest.mark.parametrize(
    ("document", "named"),
    [
        ({"colour": "red"}, "'colour'"),
        ({"hidden": True}, "'hidden'"),
        ({"price": {"$near": 1}}, r"'\$near'"),
        ({"$not": {}}, r"'\$not'"),
        ({"price": "2"}, "'price' holds numbers"),
        ({"price": True}, "'price' holds numbers"),
        ({"price": {"$lt": None}}, "'price' holds numbers"),
        ({"brand": {"$in": ["a", 10]}}, "'brand' holds text"),
        ({"sale": 1}, "'sale' holds true or false"),
        ({"tags": ["a"]}, r"use \$in"),
        ({"tags": {"$in": "a"}}, "takes a list"),
        ({"tags": {"$exists": 1}}, "true or false"),
        ({"price": {}}, "no operator"),
        ({"$or": []}, "one or more"),
        ([], "an object"),
        (nested(8), "8 deep"),
        ({"$or": [{}] * 101}, "100 conditions"),
        ({"brand": {"$in": ["a"] * 10_001}}, "10,000 values"),
    ],
)
def test_the_error_names_what_is_wrong(document, named):
    catalogue = catalogue_of([dict.fromkeys(KINDS)])
    with pytest.raises(ValueError, match=named):
        evaluate_filter(parse_filter(document), catalogue.attributes, 1)


def test_many_small_edits_leave_few_layers():
    catalogue = catalogue_of([dict.fromkeys(KINDS)])
    for n in range(500):
        catalogue = catalogue.with_edits({f"new{n}": StoredEdit().put({"price": n}, {})})
    assert len(catalogue.attributes["price"].layers) <= 9
