"""Recommending in this process."""

import os
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

from nextpick.api.base import BaseRecommender
from nextpick.config.settings import Settings, load_settings
from nextpick.errors import NextpickError
from nextpick.runtime.router import ExperimentRouter
from nextpick.runtime.runtime import open_runtime
from nextpick.schemas.requests import ExplainQuery, ListQuery
from nextpick.schemas.responses import Explanation, Recommendation
from nextpick.storage.forking import ForkSafeStore
from nextpick.storage.permissions import keep_opened_files_private
from nextpick.util import forks
from nextpick.util.batching import run_one


class Model(BaseRecommender):
    """Made by `load`. It answers as the service would, and may be shared among threads.

    In a forked child, it catches up and starts following again when it is first used.
    """

    def __init__(self, settings: Settings, version: str | None) -> None:
        # A server may change its working directory after it has loaded its application.
        settings = settings.model_copy(update={"home": settings.home.absolute()})
        self._resuming = threading.Lock()
        self._closed = False
        with forks.request_guard.block_forks(), ExitStack() as stack:
            with keep_opened_files_private(settings):
                self._live = stack.enter_context(open_runtime(settings, version))
            self._connection = ForkSafeStore(self._live.store, settings)
            self._follow(stack)
            self._stack = stack.pop_all()
            forks.listeners.add(self._connection)

    @property
    def version(self) -> str:
        with forks.request_guard.block_forks():
            self._resume()
            return self._live.state.version.name

    def close(self) -> None:
        with forks.request_guard.block_forks(), self._resuming:
            self._closed = True
            forks.listeners.discard(self._connection)
            self._stack.close()

    def _list(self, query: ListQuery) -> Recommendation:
        with forks.request_guard.block_forks():
            self._resume()
            return run_one(self._dispatcher.answer(query))

    def _explanation(self, query: ExplainQuery) -> Explanation:
        with forks.request_guard.block_forks():
            self._resume()
            return run_one(self._dispatcher.explain(query))

    def _follow(self, stack: ExitStack) -> None:
        self._dispatcher = ExperimentRouter(self._live)
        stack.enter_context(self._dispatcher.sync_in_background())
        self._process = os.getpid()

    def _resume(self) -> None:
        """Restore what a fork has taken: the store's connection, and in a child the threads."""
        if self._connection.is_open and self._process == os.getpid():
            return
        with self._resuming:
            if self._closed:
                return
            self._connection.open()
            if self._process != os.getpid():
                # The background steps try again, and log what still fails.
                with suppress(NextpickError):
                    self._live.reload_if_changed()
                self._live.sync()
                self._follow(self._stack)


def load(
    home: str | Path | None = None,
    *,
    version: str | None = None,
    config: str | Path | None = None,
    store: str | None = None,
    registry: str | None = None,
) -> Model:
    """Open a version, by default whichever is live. The arguments are the commands' flags."""
    config = config or os.environ.get("NEXTPICK_CONFIG")
    path = Path(config) if config else None
    return Model(load_settings(path, home=home, store=store, registry=registry), version)
