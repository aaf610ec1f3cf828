import numpy as np
import pytest

from nextpick_training.evaluation.intervals import BootstrapEstimates, seed_interval

USERS = 300
SIMULATIONS = 600


def estimates(seed=0, **rows):
    return BootstrapEstimates([{row: {"x": values} for row, values in rows.items()}], seed)


@pytest.fixture(scope="module")
def simulations():
    """Independent tests of a model whose true hit rate is 0.3."""
    hits = np.random.default_rng(0).random((SIMULATIONS, USERS)) < 0.3
    return estimates(**{f"w{n}": user_hits for n, user_hits in enumerate(hits)})


def test_an_interval_holds_the_truth_95_times_in_100(simulations):
    low, high = np.array([simulations.interval(f"w{n}", "x") for n in range(SIMULATIONS)]).T
    assert np.mean((low <= 0.3) & (high >= 0.3)) == pytest.approx(0.95, abs=0.025)
    assert np.mean(high - low) == pytest.approx(2 * 1.96 * np.sqrt(0.3 * 0.7 / USERS), rel=0.03)


def test_equal_models_are_within_noise_95_times_in_100(simulations):
    gaps = [
        simulations.differences(f"w{n}", f"w{n - 1}", ["x"])["x"] for n in range(1, SIMULATIONS)
    ]
    assert np.mean([gap["within_noise"] for gap in gaps]) == pytest.approx(0.95, abs=0.025)


def test_pairing_finds_a_gain_that_the_separate_intervals_hide():
    before = np.random.default_rng(0).random(USERS)
    both = estimates(before=before, after=before + 0.01)
    assert both.interval("after", "x")[0] < both.interval("before", "x")[1]
    assert both.differences("after", "before", ["x"])["x"] == {
        "difference": 0.01,
        "interval": [0.01, 0.01],
        "within_noise": False,
    }
    assert both.differences("after", "after", ["x"])["x"]["within_noise"]


def test_the_seed_decides_the_resamples():
    values = np.random.default_rng(0).random(50)
    first, again, other = (estimates(seed, a=values).interval("a", "x") for seed in (1, 1, 2))
    assert first == again != other


def test_users_without_a_figure_are_left_out():
    some = estimates(a=np.array([2, np.nan, 4]), b=np.full(3, np.nan))
    assert (some.mean("a", "x"), some.interval("a", "x")) == (3, [2, 4])
    assert (some.mean("b", "x"), some.interval("b", "x")) == (None, None)


def test_the_interval_over_seeds_uses_students_t():
    half = 4.302653 * 0.1 / np.sqrt(3)
    assert seed_interval([0.2, 0.3, 0.4]) == pytest.approx([0.3 - half, 0.3 + half], abs=1e-5)
    assert seed_interval([0.2, None]) is None
