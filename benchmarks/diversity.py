"""Measure what a scenario's `diversity` costs in accuracy, and how much variety it brings.

    python benchmarks/diversity.py INVOICES --home FOLDER [FLAGS OF TRAIN]

A version learns from Online Retail's sales before a cut in time, as in countries.py, unless FOLDER
has one. The later orders are then predicted at each strength.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from countries import read_sales, train

from nextpick.config.rules import Scenario, SiteRules
from nextpick.data.arrays import Rows
from nextpick.recall.base import RecallPath
from nextpick.registry.registry import Registry
from nextpick.registry.version import Version
from nextpick.settings_loader import load_settings
from nextpick.util.console import text_table
from nextpick_training.common.metrics import K, mean_ndcg
from nextpick_training.common.splits import temporal_split
from nextpick_training.evaluation.later_items import state_with_later_items
from nextpick_training.evaluation.scorer import VersionScorer
from nextpick_training.report.text import format_metric

STRENGTHS = (0.0, 0.1, 0.3, 0.5, 0.7, 1.0)


def mean_nearest_cosine(path: RecallPath, lists: list[Rows]) -> float:
    """Return the mean cosine between an item and the one in its list that is most like it."""
    nearest = []
    for rows in lists:
        cosines = np.array([path.link_strengths(rows, row) for row in rows.tolist()])
        np.fill_diagonal(cosines, -1)
        nearest.append(cosines.max(axis=1).mean())
    return float(np.mean(nearest))


def main() -> None:
    """Run the command line that the module's docstring describes."""
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("invoices", type=Path)
    parser.add_argument("--home", type=Path, required=True)
    args, training_flags = parser.parse_known_args()

    data = read_sales(args.invoices)
    log = data.events
    split = temporal_split(log).with_timeline(data, SiteRules())
    scenarios = {str(strength): Scenario(diversity=strength) for strength in STRENGTHS}
    settings = load_settings(home=args.home, scenarios=scenarios)
    registry = Registry.from_settings(settings)
    if registry.live_version() is None:
        train(data.filter_events(split.is_training), args.home, training_flags)
    version = Version.open(registry.verified_folder(registry.require_live_version()))
    if version.data.events.times.max() > split.cut_time(log):
        sys.exit(f"The version in {args.home} was trained on later events. Use another --home.")
    state = state_with_later_items(version, settings, data.item_snapshot)
    scorer = VersionScorer(state, data, split, settings.seen)
    cases = split.sample_cases(log, settings.seen, 0)

    table = []
    scores = []
    for name in scenarios:
        lists = scorer.recommend(cases, K, scenario=name)
        scores.append(mean_ndcg(lists, cases))
        version_lists = [scorer.version_rows[rows] for rows in lists]
        cosine = mean_nearest_cosine(state.version.paths["eges"], version_lists)
        change = f"{scores[-1] / scores[0] - 1:+.0%}"
        table.append((name, format_metric(scores[-1]), change, f"{cosine:.2f}"))
    columns = ("diversity", f"NDCG@10, {len(cases)} orders", "change", "cosine to the nearest")
    print(text_table(columns, table))


if __name__ == "__main__":
    main()
