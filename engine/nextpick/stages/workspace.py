"""The folder that stages pass along."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import BaseModel

from nextpick.config.settings import Settings
from nextpick.data.dataset import Dataset
from nextpick.registry.layout import VersionLayout


class RunPlan(BaseModel, frozen=True):
    settings: Settings
    deadline: float | None = None
    """When the whole run must be over, in epoch seconds. None under a budget of steps."""
    import_seconds: float = 0.0
    """How long the stages' shared imports took, which shows how fast this machine is."""


@dataclass(frozen=True)
class Workspace:
    root: Path

    @property
    def draft(self) -> VersionLayout:
        """The version being made."""
        return VersionLayout(self.root / "draft")

    @property
    def training_data_folder(self) -> Path:
        return self.root / "lessons"

    def training_data(self) -> Dataset:
        """What the models learn from, which is often just the draft's snapshot."""
        return Dataset.load(
            self.training_data_folder if self.training_data_folder.exists() else self.draft.data
        )

    @property
    def feed_file(self) -> Path:
        """For reindexing: the store's feed, as JSON."""
        return self.root / "feed.json"

    @property
    def error_file(self) -> Path:
        """Where a stage that fails leaves its message for the user."""
        return self.root / "error.txt"

    @property
    def checkpoints(self) -> Path:
        """What catching up continues from. It is never published."""
        return self.root / "checkpoints"

    @property
    def baseline(self) -> Path:
        """For the gate: the live version, and which events it lacks. A first run has none."""
        return self.root / "baseline"

    def ranker_examples(self, seen: str) -> Path:
        """What the ranker for one way of treating seen items learns from."""
        return self.root / f"examples-{seen}"

    @property
    def ablations(self) -> Path:
        """For evaluation: an ordering without each path."""
        return self.root / "ablations"

    @cached_property
    def plan(self) -> RunPlan:
        return RunPlan.model_validate_json((self.root / "plan.json").read_bytes())

    def initialise(self, plan: RunPlan, **facts: Any) -> None:
        self.checkpoints.mkdir()
        # A stage has no use for the keys, nor for the store's URL, which may hold a password.
        unneeded = {"settings": {"store", "keys", "experiments"}}
        document = plan.model_dump_json(exclude=unneeded, exclude_unset=True)
        (self.root / "plan.json").write_bytes(document.encode())
        (self.root / "facts.json").write_text(json.dumps(facts))

    def read_metadata(self) -> dict[str, Any]:
        """What the stages have recorded for the manifest."""
        return dict(json.loads((self.root / "facts.json").read_bytes()))

    def record_metadata(self, **facts: Any) -> None:
        (self.root / "facts.json").write_text(json.dumps(self.read_metadata() | facts))


@contextmanager
def open_workspace(parent: Path) -> Iterator[Workspace]:
    """A new workspace, removed afterwards. Any that a killed run left behind are removed first."""
    parent.mkdir(parents=True, exist_ok=True)
    with FileLock(parent / "lock"):
        for folder in parent.glob("run-*"):
            with suppress(Timeout, OSError), FileLock(folder / "lock", timeout=0):
                shutil.rmtree(folder)
        root = Path(tempfile.mkdtemp(prefix="run-", dir=parent))
        in_use = FileLock(root / "lock")
        in_use.acquire()
    try:
        yield Workspace(root)
    finally:
        shutil.rmtree(root, ignore_errors=True)
        in_use.release()
