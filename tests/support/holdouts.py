"""Holdouts and seed runs that are written out, so that no training is needed."""

import numpy as np

from nextpick.registry.metadata import RunMetadata
from nextpick_training.common.splits import Split, leave_one_out_split
from nextpick_training.evaluation.holdout import Holdout
from nextpick_training.evaluation.scorer import NO_ITEM
from nextpick_training.report.runs import SeedRun
from tests.support import shop

ROWS = ("pipeline", "rrf", "rrf_equal", "popular", "sasrec", "without:nothing", "without:sasrec")


def holdout_of(histories, item_file=None):
    """From {user: "training items | a test basket | another"}. Cases keep the order given."""
    rows, learned, baskets = [], [], []
    for user, history in histories.items():
        for place, part in enumerate(map(str.split, history.split("|"))):
            baskets += [(len(rows), len(rows) + len(part))] if place else []
            rows += [(user, item) for item in part]
            learned += [not place] * len(part)
    data = shop.dataset_of(rows, item_file=item_file)
    split = Split("temporal", np.array(learned), np.array(baskets))
    cases = sorted(split.sample_cases(data.events, "hide", 0), key=lambda case: case.start)
    return Holdout(data, split, cases, "hide", 0)


def last_events_of(data):
    split = leave_one_out_split(data.events)
    return Holdout(data, split, split.sample_cases(data.events, "hide", 0), "hide", 0)


def lists_of(holdout, *texts):
    lists = np.full((len(texts), 10), NO_ITEM, np.int32)
    for row, ids in enumerate(map(str.split, texts)):
        lists[row, : len(ids)] = holdout.data.items.ids.rows(ids)
    return lists


def right_for(holdout, count):
    """Lists that hold just the target for the first `count` cases, and nothing for the rest."""
    lists = np.full((len(holdout.cases), 10), NO_ITEM, np.int32)
    lists[:count, 0] = [case.targets[0] for case in holdout.cases[:count]]
    return lists


def seed_run_of(holdout, lists, seed=0, curve=None):
    """A row that `lists` does not name finds nothing."""
    mapped = np.flatnonzero(holdout.item_event_counts)
    metadata = RunMetadata(
        release="0",
        data={"events": int(holdout.split.is_training.sum()), "catalogue": holdout.catalogue_size},
        training={"popular": {}, "sasrec": {"steps": 300} | ({"curve": curve} if curve else {})},
    )
    vectors = {"sasrec": np.random.default_rng(0).normal(size=(len(mapped), 8))}
    return SeedRun(
        seed, dict.fromkeys(ROWS, right_for(holdout, 0)) | lists, metadata, mapped, vectors
    )
