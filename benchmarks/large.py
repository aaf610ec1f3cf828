"""Train on a generated shop of 10,000,000 events and 1,000,000 items.

    python benchmarks/large.py FOLDER [train] [growth]

`train` leaves a model in FOLDER/home, for speed.py. `growth` reads and counts the shop, and one a
tenth of its size. The exit status is 1 if a target is missed.
"""

import argparse
import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from generate import write_shop
from verdicts import Verdict, report_and_exit, run_and_measure

from nextpick.config.settings import Settings
from nextpick.registry.registry import Registry
from nextpick_training.ingest.dataset import read_dataset
from nextpick_training.ingest.sources import choose_input_sources
from nextpick_training.models import ibcf, transitions

EVENTS = 10_000_000
ITEMS = 1_000_000

MAX_MINUTES = 30
MAX_GIGABYTES = 8
MIN_INDEX_RECALL = 0.95
MAX_GROWTH = 12
"""Ten times the data may take this many times the seconds and the memory."""


def ensure_shop(folder: Path, divisor: int = 1) -> Path:
    """Generate the shop, `divisor` times smaller than full size, unless the folder has it."""
    if not (folder / "items.csv").exists():
        write_shop(folder, EVENTS // divisor, ITEMS // divisor)
    return folder


def check_training(folder: Path) -> Iterator[Verdict]:
    """Train on the full shop, and check the run's time, memory, accuracy and indexes."""
    ensure_shop(folder)
    home = folder / "home"
    arguments = [folder / "events.csv", "--items", folder / "items.csv", "--home", home, "--json"]
    started = time.monotonic()
    result, gigabytes = run_and_measure("-m", "nextpick", "train", *arguments)
    minutes = (time.monotonic() - started) / 60
    yield Verdict(f"at most {MAX_MINUTES} minutes", f"{minutes:.1f}", minutes <= MAX_MINUTES)
    yield Verdict(f"at most {MAX_GIGABYTES} GB", f"{gigabytes:.1f}", gigabytes <= MAX_GIGABYTES)

    scores = result["validation"]["modes"]["hide"]["ndcg@10"]
    yield Verdict(
        "validation NDCG@10 of rrf twice that of popular",
        f"{scores['rrf']:.4f} against {scores['popular']:.4f}",
        scores["rrf"] > 2 * scores["popular"],
    )

    manifest = Registry(str(home / "models")).manifest(result["version"])
    for name, index in manifest.metadata.indexes.items():
        recall = index.recall
        yield Verdict(f"{name}: recall@100 of .95", f"{recall:.3f}", recall >= MIN_INDEX_RECALL)


def check_growth(folder: Path) -> Iterator[Verdict]:
    """Check that reading and counting grow about linearly from a tenth of the shop to all of it."""
    small_shop = ensure_shop(folder / "tenth", divisor=10)
    large_shop = ensure_shop(folder)
    # Each runs in a process of its own, so that its peak memory can be measured.
    small_seconds, small_gigabytes = run_and_measure(__file__, small_shop, "count")
    large_seconds, large_gigabytes = run_and_measure(__file__, large_shop, "count")
    yield _growth_verdict("seconds", small_seconds, large_seconds)
    yield _growth_verdict("GB", small_gigabytes, large_gigabytes)


def _growth_verdict(unit: str, small: float, large: float) -> Verdict:
    return Verdict(
        f"at most {MAX_GROWTH} times the {unit}",
        f"{large / small:.1f} ({small:.1f} to {large:.1f})",
        large <= MAX_GROWTH * small,
    )


def time_counting(folder: Path) -> None:
    """Read a shop and fit the two count-based models, and print the seconds taken as JSON."""
    started = time.monotonic()
    settings = Settings(items=folder / "items.csv")
    data, _ = read_dataset(choose_input_sources([folder / "events.csv"], settings), settings)
    log = data.events
    del data  # The attributes must not count towards the models' memory.
    ibcf.cosine_neighbours(log, ibcf.GRID["neighbours"][0])
    transitions.transition_counts(log, transitions.GRID["discount"][0])
    json.dump(time.monotonic() - started, sys.stdout)


def main() -> None:
    """Run the command line that the module's docstring describes."""
    checks = {"train": check_training, "growth": check_growth}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", default=list(checks))
    args = parser.parse_args()
    if args.parts == ["count"]:  # `check_growth` calls this script so.
        time_counting(args.folder)
        return
    verdicts: list[Verdict] = []
    for part in args.parts:
        verdicts += checks[part](args.folder)
    report_and_exit(verdicts)


if __name__ == "__main__":
    main()
