import numpy as np

from nextpick_training.sampling.segment_counts import estimate_segments

ITEMS = 200
SITE_SHARES = 1 / np.arange(1, ITEMS + 1) / (1 / np.arange(1, ITEMS + 1)).sum()


def top_ten(estimate, items):
    return set(np.argsort(-np.bincount(items) * np.exp(estimate.lifts))[:10].tolist())


def test_a_segment_departs_from_the_site_only_as_far_as_its_votes_show():
    rng = np.random.default_rng(0)
    usual = rng.choice(ITEMS, 20_400, p=SITE_SHARES)
    reversed_taste = rng.choice(ITEMS, 400, p=SITE_SHARES[::-1])
    items = np.concatenate((usual, reversed_taste))
    bits = np.repeat([0, 1, 2], [20_000, 400, 400])
    by_chance, different, empty = estimate_segments(items, np.ones(len(items)), bits, 3)

    assert abs(by_chance.information) < 0.02
    assert len(top_ten(by_chance, items) & set(range(10))) >= 9
    assert different.information > 1
    assert len(top_ten(different, items) & set(range(ITEMS - 10, ITEMS))) >= 7
    assert empty.information == 0
    assert not empty.lifts.any()
