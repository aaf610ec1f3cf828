"""The benchmarks' own parts. Nothing here is timed."""

import subprocess
import sys

import numpy as np

from nextpick.config.settings import Settings
from nextpick.registry.registry import Registry
from nextpick_training.ingest.dataset import read_dataset
from nextpick_training.ingest.sources import choose_input_sources
from tests.deployment.definitions import ROOT
from tests.support.processes import environment


def python(*arguments, **variables):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.check_output(
        command, cwd=ROOT / "benchmarks", env=environment(**variables), text=True
    )


def test_the_generator_repeats_by_seed_and_plants_skew_and_topics(tmp_path):
    for name in "ab":
        python("generate.py", tmp_path / name, "--events", 40_000, "--items", 10_250)
    assert (tmp_path / "a/events.csv").read_bytes() == (tmp_path / "b/events.csv").read_bytes()
    settings = Settings(items=tmp_path / "a/items.csv")
    data, _ = read_dataset(choose_input_sources([tmp_path / "a/events.csv"], settings), settings)
    assert (len(data.events), len(data.items)) == (40_000, 10_250)
    assert np.sort(np.bincount(data.events.items))[-100:].sum() > 4000
    topics = np.array(data.items.values("category"))[data.events.items]
    assert np.mean(topics[1:] == topics[:-1]) > 0.6


def test_the_plain_baseline_runs_the_same_models(trained):
    """It checks its vectors against the engine's as it starts."""
    registry = Registry(str(trained[0]))
    ask = (
        "import asyncio, plain_app; print(asyncio.run(plain_app.recommend('x', ['a3-1', 'a3-2'])))"
    )
    assert "a3-3" in python(
        "-c", ask, PLAIN_VERSION=str(registry.verified_folder(registry.require_live_version()))
    )


def test_every_stage_that_is_timed_exists(home):
    stages = [line.split("  ")[0] for line in python("stages.py", home).splitlines()]
    assert {"store", "sasrec: encode", "ibcf: search", "fusion", "answer", "all"} <= set(stages)


def test_daily_looks_raise_few_false_alarms_and_a_planted_lift_is_found():
    assert "30% is found" in python("experiments.py", "--runs", 40)
