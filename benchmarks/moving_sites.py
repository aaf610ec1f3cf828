"""Replay the end of a real log, and set nextpick's lead over the simple rivals beside its target.

    python benchmarks/moving_sites.py NAME EVENTS [--minutes M | --steps N] [--home FOLDER]
                                      [--context-col NAME]...

Only the user, item and time columns are read, and those that --context-col names. Events at one
time are separate cases, in file order, and an item exists from its first event. The exit status is
1 if the target is missed.
"""

import argparse
import csv
import gzip
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from verdicts import Verdict, report_and_exit

from nextpick.config.rules import SiteRules
from nextpick.config.settings import Settings
from nextpick.data.arrays import Ints, Rows, stack_padded
from nextpick.data.dataset import Dataset
from nextpick.data.events import DAY, HOUR, SECOND, EventLog, to_iso
from nextpick.data.segments import ContextNumbering, Segments, context_pairs
from nextpick.registry.registry import Registry
from nextpick.registry.version import Version
from nextpick.settings_loader import load_settings
from nextpick.util.console import note, text_table
from nextpick_training.common.budget import make_plan
from nextpick_training.common.metrics import K
from nextpick_training.common.splits import MAX_REPLAY_CASES, replay_split
from nextpick_training.evaluation.holdout import Holdout
from nextpick_training.evaluation.intervals import BootstrapEstimates
from nextpick_training.evaluation.later_items import state_with_later_items
from nextpick_training.evaluation.rivals import RIVAL_ROWS, recommend_with_rivals
from nextpick_training.evaluation.scorer import VersionScorer
from nextpick_training.evaluation.user_metrics import HR, NDCG, accuracy_by_user
from nextpick_training.report.text import format_interval, format_metric

MAX_MINUTES = 5.0
NEXTPICK_ROW = "nextpick"


@dataclass(frozen=True)
class Protocol:
    """Which part of one log is used and played, and the lead that nextpick should have on it."""

    target_ratio: float
    played: int
    """The length of the period that is played, at the end of the log."""
    used: int | None = None
    """The length of the period that is read at all, or None for the whole log."""
    needs_history: bool = False
    """Whether an event is a case only if its user has an earlier one."""
    user_column: str = "user_id"
    time_unit: int = SECOND


PROTOCOLS = {
    "globo-news": Protocol(1.25, played=DAY, used=5 * DAY, time_unit=SECOND // 1000),
    "movietweetings": Protocol(1.18, played=14 * DAY),
    "rees46-sessions": Protocol(1.18, played=12 * HOUR, needs_history=True),
    "serenade-sessions": Protocol(
        1.10, played=3 * DAY, needs_history=True, user_column="session_id"
    ),
}


def read_log(
    path: Path, protocol: Protocol, context_columns: Sequence[str] = ()
) -> tuple[Dataset, int]:
    """Return the period that the protocol uses, and the time after which its events are played."""
    numbering = ContextNumbering()
    rows = []
    with gzip.open(path, "rt") if path.suffix == ".gz" else path.open() as file:
        reader = csv.DictReader(file)
        for name in set(context_columns).difference(reader.fieldnames or ()):
            sys.exit(f"{path} has no column {name!r}. Its columns are {reader.fieldnames}.")
        for row in reader:
            time = int(row["timestamp"]) * protocol.time_unit
            code = numbering.code(context_pairs({name: row[name] for name in context_columns}))
            rows.append((row[protocol.user_column], row["item_id"], time, code))
    rows.sort(key=lambda row: row[2])
    end = rows[-1][2]
    if protocol.used is not None:
        rows = [row for row in rows if row[2] > end - protocol.used]

    user_column, item_column, time_column, context_codes = zip(*rows, strict=True)
    user_ids, users = np.unique(user_column, return_inverse=True)
    item_ids, items = np.unique(item_column, return_inverse=True)
    cut_time = end - protocol.played
    times = separate_ties(np.array(time_column), cut_time)
    extras = {"contexts": np.array(context_codes, np.int32)} if context_columns else {}
    log = EventLog.from_rows(users, items, times, extras, contexts=tuple(numbering.contexts))
    return Dataset.build(user_ids.tolist(), item_ids.tolist(), log), cut_time


def separate_ties(times: Ints, cut_time: int) -> Ints:
    """Put the equal ones of the sorted times after the cut a microsecond apart, in their order."""
    earlier_ties = np.arange(len(times)) - times.searchsorted(times)
    return np.asarray(times + earlier_ties * (times > cut_time))


def build_holdout(data: Dataset, cut_time: int, protocol: Protocol, case_count: int) -> Holdout:
    """Sample the cases. They are the same for every run, whatever the seed of its training."""
    log = data.events
    split = replay_split(log.times <= cut_time).with_timeline(data, SiteRules())
    if protocol.needs_history:
        split = replace(split, baskets=split.baskets[log.positions[split.baskets[:, 0]] > 0])
    return Holdout(data, split, split.sample_cases(log, "hide", 0, case_count), "hide", seed=0)


def train(data: Dataset, home: Path, minutes: float | None, steps: int | None) -> None:
    """Export the events, and run `nextpick train` for its default time or at most MAX_MINUTES."""
    log = data.events
    order = np.argsort(log.times, kind="stable")
    users = data.users.ids.ids(log.users[order])
    items = data.items.ids.ids(log.items[order])
    context_names = sorted({name for context in log.contexts for name, _ in context})
    context_columns = [
        [dict(log.event_context(event)).get(name) for event in order] for name in context_names
    ]
    home.mkdir(parents=True, exist_ok=True)
    events_file = home / "events.csv"
    with events_file.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(("user", "item", "time", *context_names))
        times = map(to_iso, log.times[order])
        writer.writerows(zip(users, items, times, *context_columns, strict=True))

    if minutes is None:
        plan = make_plan(Settings(), len(log), 0, data.active_item_count, is_temporal=True)
        minutes = min((plan.deadline or 0) / 60, MAX_MINUTES)
    budget = ["--minutes", str(minutes)] if steps is None else ["--steps", str(steps)]
    arguments = ["train", str(events_file), "--home", str(home), *budget]
    arguments += [f"--context-col={name}" for name in context_names]
    subprocess.run([sys.executable, "-m", "nextpick", *arguments], check=True, stdout=sys.stderr)


def recommend_with_nextpick(holdout: Holdout, settings: Settings) -> Rows:
    """Return the [cases, K] lists that the live version serves in the replay."""
    registry = Registry.from_settings(settings)
    version = Version.open(registry.verified_folder(registry.require_live_version()))
    if len(version.data.events) != holdout.split.is_training.sum():
        sys.exit(f"The version in {settings.home} was trained on other events. Use another --home.")
    if version.segments != Segments.from_log(holdout.training_dataset.events):
        sys.exit(f"The version in {settings.home} has other contexts. Use another --home.")
    state = state_with_later_items(version, settings, holdout.data.item_snapshot)
    scorer = VersionScorer(state, holdout.data, holdout.split, holdout.seen)
    return stack_padded(scorer.recommend(holdout.cases, K))


def print_results(holdout: Holdout, lists: dict[str, Rows], target_ratio: float) -> Verdict:
    """Print each row's mean over the cases, and judge nextpick's ratio to the best rival."""
    metrics = {row: accuracy_by_user(holdout, rows) for row, rows in lists.items()}
    estimates = BootstrapEstimates([metrics], holdout.seed, holdout.user_weights())
    scores = {row: estimates.mean(row, NDCG) or 0.0 for row in lists}
    table = [
        (
            row,
            format_metric(scores[row]),
            format_interval(estimates.interval(row, NDCG)),
            format_metric(estimates.mean(row, HR)),
        )
        for row in lists
    ]
    print(f"{len(holdout.cases):,} cases of {holdout.user_count:,} users")
    print(text_table(("", "NDCG@10", "95% over users", "HR@10"), table), end="\n\n")

    best_rival = max(RIVAL_ROWS, key=scores.__getitem__)
    if not scores[best_rival]:
        sys.exit("No rival found any target, so there is no ratio.")
    ratio = scores[NEXTPICK_ROW] / scores[best_rival]
    return Verdict(f"{target_ratio:.2f} times {best_rival}", f"{ratio:.3f}", ratio >= target_ratio)


def main() -> None:
    """Run the command line that the module's docstring describes."""
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("name", choices=PROTOCOLS)
    parser.add_argument("events", type=Path)
    budget = parser.add_mutually_exclusive_group()
    budget.add_argument("--minutes", type=float, help="train for this long")
    budget.add_argument("--steps", type=int, help="train each model for this many steps")
    parser.add_argument("--home", type=Path, help="keep the version here, or reuse the one here")
    parser.add_argument("--cases", type=int, default=MAX_REPLAY_CASES, help="how many to sample")
    parser.add_argument(
        "--context-col", action="append", default=[], metavar="NAME", help="also read this column"
    )
    args = parser.parse_args()
    protocol = PROTOCOLS[args.name]

    data, cut_time = read_log(args.events, protocol, args.context_col)
    if data.events.times.min() > cut_time:
        sys.exit("The log is no longer than the period that is played.")
    holdout = build_holdout(data, cut_time, protocol, args.cases)
    with TemporaryDirectory() as temporary_home:
        home = args.home or Path(temporary_home)
        settings = load_settings(home=home)
        if Registry.from_settings(settings).live_version() is None:
            train(holdout.training_dataset, home, args.minutes, args.steps)
        note(f"Playing {len(holdout.cases):,} cases")
        lists = {NEXTPICK_ROW: recommend_with_nextpick(holdout, settings)}
    lists |= recommend_with_rivals(holdout)
    report_and_exit([print_results(holdout, lists, protocol.target_ratio)])


if __name__ == "__main__":
    main()
