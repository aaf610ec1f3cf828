import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from nextpick.catalogue.merge import merge_items
from nextpick.data.attributes import make_column
from nextpick.data.dataset import Dataset
from nextpick.data.events import EventLog
from nextpick.data.features import Vocabulary
from nextpick.data.ids import IdMap
from tests.support.shop import dataset_of, table


def histories(data):
    log = data.events
    return {
        user: data.items.ids.ids(log.items[log.user_slice(row)])
        for row, user in enumerate(data.users.ids)
    }


def test_events_are_in_time_order_and_equal_times_keep_row_order():
    data = dataset_of(
        [("u", "late", 9), ("v", "x", 1), ("u", "b", 5), ("u", "a", 5), ("u", "c", 5)]
    )
    assert histories(data) == {"u": ["b", "a", "c", "late"], "v": ["x"]}


def test_a_saved_data_set_opens_whole(tmp_path):
    items = table(
        [("a", 1.5, ["x", "y"]), ("idle", None, None)], **{"../price": "number"}, tags="list"
    )
    dataset_of([("u", "b"), ("u", "a")], item_file=items).save(tmp_path / "data")
    data = Dataset.load(tmp_path / "data")
    assert histories(data) == {"u": ["b", "a"]}
    assert list(data.items.ids) == ["b", "a", "idle"]
    assert data.items.values("../price") == [None, 1.5, None]
    assert data.items.values("tags") == [None, ["x", "y"], None]
    assert not data.events.has_times


def test_dropped_events_leave_only_listed_items_behind():
    rows = [("u", "a", 1), ("u", "unlisted", 2), ("v", "listed", 3), ("w", "b", 4)]
    data = dataset_of(rows, item_file=table([("listed", "red")], colour="category"))
    kept = data.filter_events(np.array([True, False, False, True]))
    assert histories(kept) == {"u": ["a"], "w": ["b"]}
    assert list(kept.items.ids) == ["a", "b", "listed"]
    assert kept.items.values("colour") == [None, None, "red"]


def test_a_newer_items_file_moves_no_learned_row_and_replaces_the_listed_items():
    old = table(
        [("a", "red", 1.0), ("b", "blue", 2.0), ("gone", "red", 3.0)],
        colour="category",
        price="number",
    )
    data = dataset_of([("u", "a"), ("u", "b")], item_file=old)
    file = table([("new", "pink"), ("b", "green")], colour="category")
    items = merge_items(data.item_snapshot, ["a", "b"], file, {}, keep_columns=True).items
    assert list(items.ids) == ["a", "b", "new"]
    assert items.values("colour") == ["red", "green", "pink"]
    assert items.values("price") == [1.0, 2.0, None]


def encoded(kind, known, asked):
    vocabulary = Vocabulary.fit(
        table([(str(n), value) for n, value in enumerate(known)], x=kind), np.arange(len(known))
    )
    vocabulary = Vocabulary.model_validate_json(vocabulary.model_dump_json())
    return vocabulary.encode(table([(str(n), value) for n, value in enumerate(asked)], x=kind))


def test_a_rare_new_or_missing_category_is_unk():
    features = encoded("category", ["red", "red", "rare"], ["red", "rare", "new", None])
    assert features.tokens[:, 0].tolist() == [1, 0, 0, 0, 0]
    assert features.has_known_attributes().tolist() == [True, False, False, False, False]


def test_a_list_is_the_mean_of_its_labels_and_an_empty_one_is_zeros():
    features = encoded("list", [["a", "b"], ["a", "b"]], [["a", "b"], ["b"], None])
    vectors = np.array([[100], [2], [4]], np.float32)
    assert features.pool(vectors)[:, 0].tolist() == [3, 4, 0, 0]


def test_numbers_fall_into_ordered_buckets():
    features = encoded("number", [n + 0.5 for n in range(160)], [-9.0, 1.0, 2.0, 85.0, 1e9, None])
    assert features.tokens[:, 0].tolist() == [1, 1, 1, 9, 16, 0, 0]


def test_neighbouring_codes_get_tokens_of_their_own():
    tokens = encoded("number", [float(n // 2) for n in range(400)], [101.0, 102.0]).tokens
    assert tokens[0, 0] == tokens[1, 0]
    assert tokens[0, 1] != tokens[1, 1]


def test_titles_share_the_tokens_of_their_words_whatever_the_case():
    tokens = encoded("text", ["red mug", "blue pan"], ["Red mug", "MUG, red!", "blue pan"]).tokens
    assert set(tokens[0]) == set(tokens[1]) != set(tokens[2])


def test_the_largest_numbers_have_buckets_too():
    known = [
        sign * 1.7e308 / n
        for sign in (-1, 1)
        for n in (1, 1.01, 1.02, 1.03, 1.04, 1.05, 1.06, 1.07, 1.08)
    ]
    assert encoded("number", known, [-1.7e308, 1.7e308]).tokens[:2, 0].tolist() == [1, 16]


@given(st.lists(st.sampled_from("abcxy"), unique=True))
def test_an_aligned_table_is_what_its_values_alone_would_make(wanted):
    rows = [
        ("a", 1.5, "red", ["p", "q"], True, [1.0, 2.0]),
        ("b", None, None, None, None, None),
        ("c", 0.0, "blue", ["q", "r"], False, [3.0, 4.0]),
    ]
    full_table = table(rows, n="number", c="category", tags="list", on="boolean", v="vector")
    aligned = full_table.reindex(IdMap.from_ids(wanted))
    for name, column in aligned.columns.items():
        expected = make_column(column.kind, full_table.values(name, full_table.ids.rows(wanted)))
        for part, array in vars(column).items():
            convert = list if part == "labels" else np.asarray
            np.testing.assert_array_equal(
                convert(array), convert(vars(expected)[part]), strict=True
            )


@given(st.lists(st.integers(0, 9), min_size=1))
def test_each_event_s_user_is_found_although_some_users_have_no_events(users):
    log = EventLog.from_rows(np.array(users), items=np.zeros(len(users)))
    backwards = np.arange(len(users))[::-1]
    assert log.users_of(backwards).tolist() == sorted(users, reverse=True)
