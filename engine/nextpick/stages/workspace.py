"""The temporary folder in which a run makes a version.

Each stage is a process of its own, so everything that one hands to the next is a file in here.
"""

import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import BaseModel

from nextpick.config.settings import Settings
from nextpick.data.dataset import Dataset
from nextpick.registry.layout import VersionLayout
from nextpick.registry.metadata import RunMetadata

PLAN_FILE = "plan.json"
METADATA_FILE = "metadata.json"


class RunPlan(BaseModel, frozen=True):
    """What is settled before a run's first stage, and holds for all of them."""

    settings: Settings
    deadline: float | None = None
    """When the whole run must be over, in epoch seconds. None under a budget of steps."""
    import_seconds: float = 0.0
    """How long the stages' shared imports took, which shows how fast this machine is."""


@dataclass(frozen=True)
class Workspace:
    """One run's folder: its plan, its draft version, its metadata and its working files."""

    root: Path

    @property
    def draft(self) -> VersionLayout:
        """The version being made."""
        return VersionLayout(self.root / "draft")

    @property
    def training_data_folder(self) -> Path:
        """Where the training data is saved, if it differs from the draft's snapshot."""
        return self.root / "training_data"

    def training_data(self) -> Dataset:
        """Load the data that the models learn from, which is often just the draft's snapshot."""
        if self.training_data_folder.exists():
            return Dataset.load(self.training_data_folder)
        return Dataset.load(self.draft.data)

    @property
    def feed_file(self) -> Path:
        """The feed's edits as JSON, which `nextpick index` saves for the `read_items` stage."""
        return self.root / "feed.json"

    @property
    def text_model_folder(self) -> Path:
        """Where a text model's files wait until they are stored in the registry."""
        return self.root / "text-model"

    @property
    def error_file(self) -> Path:
        """Where a stage that fails leaves its message for the user."""
        return self.root / "error.txt"

    @property
    def checkpoints(self) -> Path:
        """The folder of the models' states that catching up continues from. It is not published."""
        return self.root / "checkpoints"

    @property
    def baseline(self) -> Path:
        """The gate's folder, with the live version and a mask of the events that it lacks.

        It does not exist in a run that has no live version to compare with.
        """
        return self.root / "baseline"

    def ranker_examples(self, seen: str) -> Path:
        """Return the folder of the examples that one seen mode's ranker learns from."""
        return self.root / f"examples-{seen}"

    @property
    def live_ranker_examples(self) -> Path:
        """What the ranker of the live pipeline learns from."""
        return self.root / "live-examples"

    @property
    def similar_examples(self) -> Path:
        """The folder that has a subfolder of examples for each ranker of /similar."""
        return self.root / "similar-examples"

    @property
    def ablations(self) -> Path:
        """The folder in which `evaluate` keeps a ranking pipeline without each path in turn."""
        return self.root / "ablations"

    @property
    def live_ablations(self) -> Path:
        """The same for the live pipeline. It is missing if the draft has none."""
        return self.root / "live-ablations"

    @cached_property
    def plan(self) -> RunPlan:
        """The run's plan, as `initialise` saved it."""
        return RunPlan.model_validate_json((self.root / PLAN_FILE).read_bytes())

    def initialise(self, plan: RunPlan, metadata: RunMetadata | None = None) -> None:
        """Make the folder ready for the first stage, with a plan and the metadata so far."""
        self.checkpoints.mkdir()
        # A stage has no use for the keys, nor for the store's URL, which may hold a password.
        unneeded = {"settings": {"store", "keys", "experiments"}}
        document = plan.model_dump_json(exclude=unneeded, exclude_unset=True)
        (self.root / PLAN_FILE).write_bytes(document.encode())
        self._write_metadata(metadata or RunMetadata())

    def read_metadata(self) -> RunMetadata:
        """Return a copy of what the run has recorded for the manifest so far."""
        return RunMetadata.model_validate(json.loads((self.root / METADATA_FILE).read_bytes()))

    @contextmanager
    def edit_metadata(self) -> Iterator[RunMetadata]:
        """Yield the run's metadata, and save it as it is when the block ends.

        Do only the assignments in the block, since any other edit made meanwhile is overwritten.
        """
        metadata = self.read_metadata()
        yield metadata
        self._write_metadata(metadata)

    def _write_metadata(self, metadata: RunMetadata) -> None:
        (self.root / METADATA_FILE).write_text(json.dumps(metadata.model_dump()))


@contextmanager
def open_workspace(parent: Path) -> Iterator[Workspace]:
    """Make a workspace in `parent`, and remove it afterwards."""
    parent.mkdir(parents=True, exist_ok=True)
    with FileLock(parent / "lock"):
        _remove_abandoned_workspaces(parent)
        root = Path(tempfile.mkdtemp(prefix="run-", dir=parent))
        in_use = FileLock(root / "lock")
        in_use.acquire()
    try:
        yield Workspace(root)
    finally:
        shutil.rmtree(root, ignore_errors=True)
        in_use.release()


def _remove_abandoned_workspaces(parent: Path) -> None:
    """Remove the workspaces that killed runs left behind. One that is in use is locked."""
    for folder in parent.glob("run-*"):
        with suppress(Timeout, OSError), FileLock(folder / "lock", timeout=0):
            shutil.rmtree(folder)
