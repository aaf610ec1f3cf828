from contextlib import ExitStack
from importlib.metadata import entry_points

import pytest

from nextpick.config.settings import Settings
from nextpick.stages import runner
from nextpick_index import command as index_command
from nextpick_training.commands import train
from nextpick_training.ingest.sources import choose_input_sources
from nextpick_training.pipeline import run
from tests.support.views import Site


class InProcessRunner(runner.StageRunner):
    """Runs stages in the test's own process, and starts no server."""

    def __init__(self, *_):
        self._import_seconds = 0.0

    def __exit__(self, *_):
        pass

    def _run_in_child(self, workspace, stage, library):
        entry_points(group="nextpick.stages")[stage].load()(workspace)
        return 0


@pytest.fixture
def open_site(tmp_path, trained):
    """Workers on the shop's version, sharing a store that is the test's own."""
    with ExitStack() as stack:
        yield lambda **settings: Site(
            stack, **{"home": tmp_path, "registry": str(trained[0])} | settings
        )


@pytest.fixture
def site(open_site):
    return open_site()


@pytest.fixture
def quick_train(monkeypatch):
    """`train` in this process, which fits only the paths that need no torch."""

    def publish(training_input, settings, started, _, force, metadata):
        return run.train_and_publish(training_input, settings, started, True, force, metadata)

    monkeypatch.setattr(run, "StageRunner", InProcessRunner)
    monkeypatch.setattr(runner, "StageRunner", InProcessRunner)
    monkeypatch.setattr(index_command, "StageRunner", InProcessRunner)
    monkeypatch.setattr(run, "MIN_TRAINING_EVENTS", 10**9)
    monkeypatch.setattr(train, "train_and_publish", publish)
    return lambda *files, promote=True, force=True, **settings: train.train_once(
        choose_input_sources(files, Settings(**settings)), Settings(**settings), promote, force
    )
