"""Loads a version and recommends from it in this process, with no service running."""

import os
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

from nextpick.api.base import BaseRecommender, describe_validation_errors
from nextpick.config.settings import Settings
from nextpick.errors import InputError, NextpickError, ParameterError
from nextpick.runtime.audience import find_audience
from nextpick.runtime.router import ExperimentRouter
from nextpick.runtime.runtime import open_runtime
from nextpick.schemas.audience import Audience, AudienceQuery
from nextpick.schemas.page import Page, PageQuery
from nextpick.schemas.requests import ExplainQuery, ListQuery
from nextpick.schemas.responses import Explanation, Recommendation
from nextpick.settings_loader import load_settings
from nextpick.storage.forking import ForkSafeStore
from nextpick.storage.permissions import keep_opened_files_private
from nextpick.util import forks
from nextpick.util.batching import run_one


class Model(BaseRecommender):
    """A loaded version that answers as the service would. `load` creates one.

    It may be shared among threads. In a forked child, it catches up with the store and the registry
    when it is first used, and restarts the threads that keep it in sync.
    """

    def __init__(self, settings: Settings, version: str | None) -> None:
        # A server may change its working directory after it has loaded its application.
        settings = settings.model_copy(update={"home": settings.home.absolute()})
        self._resume_lock = threading.Lock()
        self._closed = False
        with forks.request_guard.block_forks(), ExitStack() as stack:
            with keep_opened_files_private(settings):
                self._runtime = stack.enter_context(open_runtime(settings, version))
            self._connection = ForkSafeStore(self._runtime.store, settings)
            self._start_sync(stack)
            self._exit_stack = stack.pop_all()
            forks.listeners.add(self._connection)

    @property
    def version(self) -> str:
        """The name of the version that answers now."""
        with forks.request_guard.block_forks():
            self._resume_after_fork()
            return self._runtime.state.version.name

    def close(self) -> None:
        with forks.request_guard.block_forks(), self._resume_lock:
            self._closed = True
            forks.listeners.discard(self._connection)
            self._exit_stack.close()

    def _answer_query(self, query: ListQuery) -> Recommendation:
        with forks.request_guard.block_forks():
            self._resume_after_fork()
            return run_one(self._router.answer(query))

    def _answer_page(self, query: PageQuery) -> Page:
        with forks.request_guard.block_forks():
            self._resume_after_fork()
            try:
                return run_one(self._router.page(query))
            except ParameterError as error:
                # The message alone would not say which row is wrong.
                problem = {"loc": error.location, "msg": str(error)}
                raise InputError(describe_validation_errors([problem])) from error

    def _find_audience(self, query: AudienceQuery) -> Audience:
        with forks.request_guard.block_forks():
            self._resume_after_fork()
            return find_audience(self._runtime, query)

    def _explain_query(self, query: ExplainQuery) -> Explanation:
        with forks.request_guard.block_forks():
            self._resume_after_fork()
            return run_one(self._router.explain(query))

    def _start_sync(self, stack: ExitStack) -> None:
        self._router = ExperimentRouter(self._runtime)
        stack.enter_context(self._router.sync_in_background())
        self._pid = os.getpid()

    def _resume_after_fork(self) -> None:
        """Reopen the store's connection, which a fork closes, and in a child restart the sync."""
        if self._connection.is_open and self._pid == os.getpid():
            return
        with self._resume_lock:
            if self._closed:
                return
            self._connection.open()
            if self._pid != os.getpid():
                # If this fails, the background sync tries again and logs the error.
                with suppress(NextpickError):
                    self._runtime.reload_if_changed()
                self._runtime.sync()
                self._start_sync(self._exit_stack)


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
    config_path = Path(config) if config else None
    settings = load_settings(config_path, home=home, store=store, registry=registry)
    return Model(settings, version)
