from contextlib import ExitStack

import pytest

from nextpick.config.settings import Settings
from nextpick.stages import runner
from nextpick_training.commands import train
from nextpick_training.pipeline import run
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

    def run_here(stage, workspace):
        runner.entry_points(group="nextpick.stages")[stage].load()(workspace)

    def publish(training_input, settings, started, _, force, **facts):
        return run.train_and_publish(training_input, settings, started, True, force, **facts)

    monkeypatch.setattr(runner, "_run_apart", run_here)
    monkeypatch.setattr(run, "MIN_TRAINING_EVENTS", 10**9)
    monkeypatch.setattr(train, "train_and_publish", publish)
    return lambda *files, promote=True, force=True, **settings: train.train_once(
        list(files), Settings(**settings), promote, force
    )
