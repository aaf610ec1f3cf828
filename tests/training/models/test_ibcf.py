import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nextpick_training.models import ibcf
from tests.support.jobs import counted_scores
from tests.support.shop import dataset_of

WORKED_EXAMPLE = [("1", "1"), ("1", "2"), ("2", "1"), ("3", "1"), ("4", "2"), ("4", "3")]


def test_the_worked_example_has_its_similarities():
    similar = ibcf.cosine_neighbours(dataset_of(WORKED_EXAMPLE).events, 10).toarray()
    expected = [[0, 0.4082483, 0], [0.4082483, 0, 0.7071068], [0, 0.7071068, 0]]
    np.testing.assert_allclose(similar, expected, atol=1e-6)


def test_the_worked_example_has_its_scores_when_served(tmp_path):
    scores = counted_scores("ibcf", dataset_of(WORKED_EXAMPLE), tmp_path, user="1")
    assert scores == pytest.approx({"1": 0.4082483, "2": 0.4082483, "3": 0.7071068})


@given(
    st.lists(st.tuples(st.sampled_from("uvwxyz"), st.sampled_from("abcdefg")), min_size=1),
    st.integers(1, 7),
)
def test_each_item_keeps_its_best_cosines_and_repeats_count_once(rows, kept):
    log = dataset_of(rows).events
    user_items = np.zeros((log.user_count, log.items.max() + 1))
    user_items[log.users, log.items] = 1
    user_items /= np.linalg.norm(user_items, axis=0)
    cosines = user_items.T @ user_items * (1 - np.eye(user_items.shape[1]))
    similar = ibcf.cosine_neighbours(log, kept).toarray()
    np.testing.assert_allclose(similar, cosines * (similar > 0), atol=1e-6)
    np.testing.assert_allclose(np.sort(similar)[:, -kept:], np.sort(cosines)[:, -kept:], atol=1e-6)
