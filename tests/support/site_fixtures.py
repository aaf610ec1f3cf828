from contextlib import ExitStack

import pytest

from nextpick.config.settings import Settings
from nextpick_training.commands import train
from nextpick_training.ingest.sources import choose_input_sources
from nextpick_training.pipeline import run
from tests.support.commands import STAGE_RUNNING_MODULES, InProcessRunner
from tests.support.views import Site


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

    for module in STAGE_RUNNING_MODULES:
        monkeypatch.setattr(module, "StageRunner", InProcessRunner)
    monkeypatch.setattr(run, "MIN_TRAINING_EVENTS", 10**9)
    monkeypatch.setattr(train, "train_and_publish", publish)
    return lambda *files, promote=True, force=True, **settings: train.train_once(
        choose_input_sources(files, Settings(**settings)), Settings(**settings), promote, force
    )
