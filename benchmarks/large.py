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
from verdicts import Verdict, measured, report

from nextpick.config.settings import Settings
from nextpick.registry.registry import Registry
from nextpick_training.ingest.dataset import read_dataset
from nextpick_training.models import ibcf, transitions

EVENTS, ITEMS = 10_000_000, 1_000_000


def shop(folder: Path, divisor: int = 1) -> Path:
    if not (folder / "items.csv").exists():
        write_shop(folder, EVENTS // divisor, ITEMS // divisor)
    return folder


def train(folder: Path) -> Iterator[Verdict]:
    files = shop(folder) / "events.csv", "--items", folder / "items.csv"
    started = time.monotonic()
    result, gigabytes = measured(
        "-m", "nextpick", "train", *files, "--home", folder / "home", "--json"
    )
    minutes, scores = (
        (time.monotonic() - started) / 60,
        result["validation"]["modes"]["hide"]["ndcg@10"],
    )
    yield "at most 30 minutes", f"{minutes:.1f}", minutes <= 30
    yield "at most 8 GB", f"{gigabytes:.1f}", gigabytes <= 8
    both = f"{scores['rrf']:.4f} against {scores['popular']:.4f}"
    yield (
        "validation NDCG@10 of rrf twice that of popular",
        both,
        scores["rrf"] > 2 * scores["popular"],
    )
    indexes = Registry(str(folder / "home" / "models")).manifest(result["version"]).facts["indexes"]
    for name, index in indexes.items():
        yield f"{name}: recall@100 of .95", f"{index['recall']:.3f}", index["recall"] >= 0.95


def growth(folder: Path) -> Iterator[Verdict]:
    shops = shop(folder / "tenth", 10), shop(folder)
    (small, small_memory), (large, large_memory) = (
        measured(__file__, each, "count") for each in shops
    )
    for what, less, more in (("seconds", small, large), ("GB", small_memory, large_memory)):
        yield (
            f"at most 12 times the {what}",
            f"{more / less:.1f} ({less:.1f} to {more:.1f})",
            more <= 12 * less,
        )


def count(folder: Path) -> None:
    started = time.monotonic()
    log = read_dataset([folder / "events.csv"], Settings(items=folder / "items.csv"))[0].events
    ibcf.cosine_neighbours(log, ibcf.GRID["neighbours"][0])
    transitions.transition_counts(log, transitions.GRID["discount"][0])
    json.dump(time.monotonic() - started, sys.stdout)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", default=["train", "growth"])
    args, parts = parser.parse_args(), {"train": train, "growth": growth}
    if args.parts == ["count"]:
        count(args.folder)
    else:
        report([verdict for name in args.parts for verdict in parts[name](args.folder)])
