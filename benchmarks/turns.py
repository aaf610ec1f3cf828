"""Serving a home's live version, and comparing the rates of servers that take turns."""

import argparse
import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
from rig import API_KEY, Load, Rig, Server

from nextpick.data.dataset import Dataset
from nextpick.registry.layout import VersionLayout
from nextpick.registry.registry import Registry

SAMPLED_IDS = 100_000
WARM_UP_SECONDS = 1


def build_parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser of the home, and of the flags that set the load and its length."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("home", type=Path)
    parser.add_argument("--seconds", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--connections", type=int, default=32)
    return parser


def live_version_folder(home: Path) -> Path:
    """Return the verified folder of a home's live version."""
    registry = Registry(str(home / "models"))
    return registry.verified_folder(registry.require_live_version())


def serve_home(rig: Rig, home: Path, *flags: object) -> AbstractContextManager[Server]:
    """Run `nextpick serve` on a home's registry, with a temporary home of its own."""
    places = ["--home", mkdtemp(dir=rig.folder), "--registry", home / "models"]
    return rig.server("nextpick", "serve", *places, *flags, NEXTPICK_KEYS__ADMIN=API_KEY)


def measure_in_turns(
    rig: Rig, servers: Mapping[str, Server], args: argparse.Namespace
) -> dict[str, np.ndarray]:
    """Return each server's [rounds] rates. In a round, all of them get the same requests."""
    data = Dataset.load(VersionLayout(live_version_folder(args.home)).data)
    rng = np.random.default_rng(0)
    users = data.users.ids.ids(rng.permutation(len(data.users))[:SAMPLED_IDS])
    items = data.items.ids.ids(rng.permutation(len(data.items))[:SAMPLED_IDS])
    loads = {name: Load(server, users, items) for name, server in servers.items()}
    for load in loads.values():
        rig.measure_rate(load, WARM_UP_SECONDS, seed=0)
    rounds = []
    for seed in range(1, args.rounds + 1):
        rates = {name: rig.measure_rate(load, args.seconds, seed) for name, load in loads.items()}
        print(", ".join(f"{name} {rate:,.0f}/s" for name, rate in rates.items()), file=sys.stderr)
        rounds.append(rates)
    return {name: np.array([rates[name] for rates in rounds]) for name in loads}
