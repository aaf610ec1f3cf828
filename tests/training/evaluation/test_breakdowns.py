import numpy as np

from nextpick_training.evaluation.breakdowns import build_breakdowns
from tests.support.holdouts import holdout_of


def members(holdout, breakdown):
    """Return each group's targets, as "user:item"."""
    users = holdout.data.users.ids.ids(holdout.case_users[holdout.target_cases])
    targets = holdout.data.items.ids.ids(holdout.targets)
    pairs = np.array([f"{user}:{item}" for user, item in zip(users, targets, strict=True)])
    groups = build_breakdowns(holdout)[breakdown]
    return {label: set(pairs[target_mask]) for label, target_mask in groups.items()}


def items(count):
    return " ".join(f"i{n}" for n in range(count))


def test_cold_means_without_a_training_event():
    holdout = holdout_of({"ann": "a | b x", "bob": "b", "new": "| a | x"})
    assert members(holdout, "user_warmth") == {
        "warm": {"ann:b", "ann:x"},
        "cold": {"new:a", "new:x"},
    }
    assert members(holdout, "item_warmth") == {
        "warm": {"ann:b", "new:a"},
        "cold": {"ann:x", "new:x"},
    }


def test_activity_sets_cold_users_apart_and_quarters_the_rest():
    holdout = holdout_of({f"u{n}": f"{items(n)} | x" for n in (0, 1, 2, 3, 5, 8, 13, 21, 34)})
    assert members(holdout, "user_activity") == {
        "0 events": {"u0:x"},
        "1 to 2 events": {"u1:x", "u2:x"},
        "3 to 5 events": {"u3:x", "u5:x"},
        "8 to 13 events": {"u8:x", "u13:x"},
        "21 to 34 events": {"u21:x", "u34:x"},
    }


def test_equal_counts_share_a_group_and_empty_groups_are_left_out():
    holdout = holdout_of({"ann": "a | b", "bob": "b | a"})
    everything = {"ann:b", "bob:a"}
    assert members(holdout, "user_activity") == {"1 event": everything}
    assert members(holdout, "item_popularity") == {"top 5%": everything}
    assert members(holdout, "user_warmth") == {"warm": everything}


def test_popularity_goes_by_rank_in_training():
    """Of 20 items, i0 has the most events and i19 the fewest."""
    holdout = holdout_of({f"u{n}": items(n) for n in range(1, 21)} | {"t": "| i0 i1 i3 i4 i19 x"})
    assert members(holdout, "item_popularity") == {
        "top 5%": {"t:i0"},
        "next 15%": {"t:i1", "t:i3"},
        "long tail": {"t:i4", "t:i19", "t:x"},
    }


def test_ablations_take_whole_users_up_to_their_limit():
    holdout = holdout_of({f"u{n}": "a | b | c | d | e | f | g | h" for n in range(500)})
    assert holdout.is_ablation_case.sum() == 7 * (3000 // 7)
    assert set(holdout.case_users[holdout.is_ablation_case]).isdisjoint(
        holdout.case_users[~holdout.is_ablation_case]
    )
