"""A stored ranker gives the same lists after the features have changed around it."""

import json
import shutil
import tarfile

import numpy as np
import pytest

from nextpick.errors import InputError
from nextpick.ranking.pipeline import RankingPipeline
from nextpick.ranking.ranker import Ranker, TreeRanker, feature_names
from nextpick.recall.paths import PATHS
from nextpick.recommender.recommender import Recommender
from nextpick.recommender.state import ServingState
from nextpick.registry.registry import Registry
from nextpick.registry.version import Version
from nextpick.schemas.requests import Query
from nextpick.util.batching import run_batch_or_raise
from tests.lasting.specimen import SPECIMENS

POPULAR = PATHS["popular"]


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """The folder of a version in format 1, whose ranker has trees."""
    home = tmp_path_factory.mktemp("released")
    with tarfile.open(SPECIMENS / "1.tar.xz") as archive:
        archive.extractall(home, filter="data")
    registry = Registry(str(home / "models"))
    return registry.verified_folder(registry.require_live_version())


@pytest.fixture(params=["format 1", "saved anew"])
def folder(request, released, tmp_path):
    if request.param == "format 1":
        return released
    copy = shutil.copytree(released, tmp_path / "version")
    RankingPipeline.load(released / "seen-hide").save(copy / "seen-hide")
    return copy


def lists(folder):
    recommender = Recommender(ServingState.from_version(Version.open(folder)))
    answers = run_batch_or_raise([recommender.recommend(Query(user=f"u{n}")) for n in range(30)])
    return [[(item.id, item.score) for item in answer.items] for answer in answers]


def change_features(monkeypatch, names):
    """Make `popular` give these signals. One that it does not have is noise."""
    recall = POPULAR.recall
    before = POPULAR.extra_signals

    def changed_recall(self, batch, count):
        found = recall(self, batch, count)

        def signals(rows):
            score, *extras = found.signals(rows)
            by_name = dict(zip(before, extras, strict=True))
            return [score, *(by_name.get(name, 100 * np.sin(rows)) for name in names)]

        return found._replace(signals=signals)

    monkeypatch.setattr(POPULAR, "extra_signals", tuple(names))
    monkeypatch.setattr(POPULAR, "recall", changed_recall)


@pytest.mark.parametrize(
    "names",
    [
        [*POPULAR.extra_signals[:2], "added", *POPULAR.extra_signals[2:]],
        POPULAR.extra_signals[::-1],
    ],
    ids=["added", "reordered"],
)
def test_a_version_keeps_its_lists_when_features_change(folder, monkeypatch, names):
    before = lists(folder)
    change_features(monkeypatch, names)
    assert lists(folder) == before


def test_a_version_that_needs_a_missing_feature_is_refused(folder, monkeypatch):
    change_features(monkeypatch, [name for name in POPULAR.extra_signals if name != "late"])
    with pytest.raises(InputError, match=r"does not compute: popular\.late\. .* train again"):
        Version.open(folder)


def test_a_version_whose_ranker_needs_a_missing_path_is_refused(folder, monkeypatch):
    monkeypatch.delitem(PATHS, "sasrec")
    with pytest.raises(InputError, match=r"does not compute: sasrec\.log_rank"):
        Version.open(folder)


def test_a_ranker_stores_its_names_and_takes_features_that_match_them_as_they_are(tmp_path):
    names = feature_names(["ibcf"])
    no_trees = np.zeros((0, 1), np.int32), np.zeros((0, 1)), np.zeros((0, 2), np.float32)
    TreeRanker(np.ones(len(names), np.float32), *no_trees, names=tuple(names)).save(tmp_path)
    assert json.loads((tmp_path / "features.json").read_text()) == names
    assert Ranker.load(tmp_path, ["ibcf"]).feature_indices(names) is None
