"""nextpick's rate and accuracy, beside those of `implicit`'s ALS behind FastAPI.

    python benchmarks/peer.py HOME [--only accuracy|rate]

A live version has learned all of its events, so it cannot be scored on them. nextpick's accuracy is
therefore the one that it recorded in training, before it had learned the validation events. ALS
learns from the same earlier events, and is scored on the same cases. Both are tuned on those cases.
"""

import argparse
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import peer_model
from rig import Rig
from threadpoolctl import threadpool_limits
from turns import build_parser, live_version_folder, measure_in_turns, serve_home

from nextpick.catalogue.parents import LearnedProducts
from nextpick.config.rules import SiteRules
from nextpick.data.dataset import Dataset
from nextpick.recall.context import REQUEST_BATCH_SIZE
from nextpick.registry.layout import VersionLayout
from nextpick.registry.metadata import RunMetadata
from nextpick.registry.registry import Registry
from nextpick.stages.inputs import TrainingInput
from nextpick.util.console import note, text_table
from nextpick_training.common.metrics import K, mean_ndcg
from nextpick_training.common.splits import (
    HeldOutCase,
    excluded_items,
    sample_validation_cases,
    validation_split,
)
from nextpick_training.ranking.fusion import MAX_FUSION_CASES
from nextpick_training.report.text import format_metric

ALS_SETTINGS = (
    {"regularization": 0.01, "alpha": 1.0},  # implicit's defaults
    {"regularization": 30.0, "alpha": 1.0},
    {"regularization": 100.0, "alpha": 4.0},
)
"""The peer is given the best of these. They make no difference to its rate."""


def find_scored_cases(cases: list[HeldOutCase], user_count: int) -> list[HeldOutCase]:
    """Return the first cases, as many as training had time to score, or none if no number fits.

    The version records only how many users those had. Training scores whole batches of cases.
    """
    cases = cases[:MAX_FUSION_CASES]
    ends = [*range(REQUEST_BATCH_SIZE, len(cases), REQUEST_BATCH_SIZE), len(cases)]
    for end in reversed(ends):
        if len({case.user for case in cases[:end]}) == user_count:
            return cases[:end]
    return []


def compare_accuracy(
    layout: VersionLayout, source: TrainingInput, metadata: RunMetadata
) -> tuple[str, str] | None:
    """Return the NDCG@10 of nextpick's fusion and of ALS, or None if the cases are not the same."""
    validation = metadata.validation
    if not validation.modes:
        note("Accuracy is skipped, because this version had too few events to validate on.")
        return None
    seen, recorded = next(iter(validation.modes.items()))
    data = source.training_data
    log = data.events
    products = LearnedProducts.load(layout.products)
    split = validation_split(log, validation.split)
    split = split.with_timeline(source.data, source.rules, products=products)
    cases = sample_validation_cases(log, split, seen, metadata.config.seed)[seen]
    cases = find_scored_cases(cases, recorded.users)
    if metadata.gate or not cases or (~split.is_training).sum() != validation.events:
        note("Accuracy is skipped, because training scored other cases. Train in a new home.")
        return None

    note(f"Scoring ALS on {len(cases):,} cases of {recorded.users:,} users")
    histories = [case.user_history(log) for case in cases]
    learned = log.users[split.is_training], log.items[split.is_training]
    scores = []
    for options in ALS_SETTINGS:
        peer = peer_model.fit(*learned, (log.user_count, len(data.items)), **options)
        lists = [
            peer.recommend(history.context.items, K, excluded_items(history, seen))[0]
            for history in histories
        ]
        scores.append(mean_ndcg(lists, cases))
        note(f"  {options}: {format_metric(scores[-1])}")
    return format_metric(recorded.fused_ndcg), format_metric(max(scores))


def compare_rates(folder: Path, data: Dataset, args: argparse.Namespace) -> tuple[str, str]:
    """Return the rates of nextpick and of the peer, with the median of their ratios."""
    log = data.events
    peer = peer_model.fit(log.users, log.items, (log.user_count, len(data.items)))
    with TemporaryDirectory() as temporary, ExitStack() as stack:
        rig = Rig(Path(temporary), args.connections)
        model_file = rig.folder / "als.npz"
        peer.model.save(model_file)
        peer_app = rig.app(
            "peer_app", PEER_VERSION=str(folder.absolute()), PEER_MODEL=str(model_file)
        )
        servers = {
            "nextpick": stack.enter_context(serve_home(rig, args.home)),
            "ALS": stack.enter_context(peer_app),
        }
        rates = measure_in_turns(rig, servers, args)
    ratio = np.median(rates["nextpick"] / rates["ALS"])
    own_rate = f"{np.median(rates['nextpick']):,.0f} ({ratio:.2f} times)"
    return own_rate, f"{np.median(rates['ALS']):,.0f}"


def main() -> None:
    """Run the command line that the module's docstring describes."""
    parser = build_parser(__doc__)
    parser.add_argument("--only", choices=("accuracy", "rate"))
    args = parser.parse_args()
    threadpool_limits(1, "blas")

    folder = live_version_folder(args.home)
    layout = VersionLayout(folder)
    source = TrainingInput(Dataset.load(layout.data), SiteRules.load(layout.rules))
    rows = []
    if args.only != "rate":
        metadata = Registry(str(args.home / "models")).manifest(folder.name).metadata
        if accuracy := compare_accuracy(layout, source, metadata):
            rows.append(("NDCG@10 on the validation cases", *accuracy))
    if args.only != "accuracy":
        rows.append(("requests a second", *compare_rates(folder, source.training_data, args)))
    print(text_table(("", "nextpick", "ALS"), rows))


if __name__ == "__main__":
    main()
