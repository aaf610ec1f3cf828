from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nextpick.data import ids
from nextpick.data.ids import UNKNOWN, IdMap, stable_hash


@given(st.lists(st.text(), unique=True), st.text())
def test_a_saved_map_gives_each_id_its_row_and_back(tmp_path_factory, known, other):
    folder = tmp_path_factory.mktemp("ids")
    IdMap.from_ids(known).save(folder)
    loaded = IdMap.load(folder)
    assert list(loaded) == known
    assert loaded.rows(known).tolist() == list(range(len(known)))
    assert loaded.row(other) == (known.index(other) if other in known else UNKNOWN)


def test_ids_are_text():
    rows = IdMap.from_ids(["007", "7", "NA"]).rows(["7", "007", "NA", "7.0"])
    assert rows.tolist() == [1, 0, 2, UNKNOWN]


def test_ids_with_one_hash_stay_apart(monkeypatch):
    monkeypatch.setattr(ids, "stable_hash", len)
    assert IdMap.from_ids(["ab", "cd", "ef"]).rows(["ef", "ab", "gh"]).tolist() == [2, 0, UNKNOWN]


def test_the_unknown_row_is_not_read_as_the_last_id():
    with pytest.raises(IndexError):
        IdMap.from_ids(["a", "b"]).ids(np.array([UNKNOWN]))


def test_the_hash_that_versions_store_never_changes():
    assert stable_hash("1196") == 3971696001890488133


def test_tie_breakers_follow_the_id_and_the_seed_but_not_the_row():
    forwards = IdMap.from_ids("abcdefgh")
    backwards = IdMap.from_ids("hgfedcba")
    assert forwards.tie_breakers(1).tolist() == backwards.tie_breakers(1).tolist()[::-1]
    assert (
        forwards.tie_breakers(1).argsort().tolist() != forwards.tie_breakers(2).argsort().tolist()
    )


@pytest.mark.parametrize("hashing", [stable_hash, len])
@given(
    st.lists(st.text("abé", max_size=3), unique=True),
    st.lists(st.text("abé", max_size=3), unique=True),
)
def test_one_map_is_looked_up_in_another_even_if_hashes_collide(hashing, known, wanted):
    with patch.object(ids, "stable_hash", hashing):
        expected = [known.index(id_) if id_ in known else UNKNOWN for id_ in wanted]
        assert IdMap.from_ids(known).rows(IdMap.from_ids(wanted)).tolist() == expected
        some = IdMap.from_ids(known).take(np.array([row for row in expected if row >= 0], int))
        assert list(some) == [id_ for id_ in wanted if id_ in known]
        assert some.rows(list(some)).tolist() == list(range(len(some)))
