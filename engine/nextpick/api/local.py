"""Recommending in this process."""

from contextlib import ExitStack
from pathlib import Path

from nextpick.answering.answers import Explanation, Recommendation
from nextpick.answering.query import ExplainQuery, ListQuery
from nextpick.answering.steps import completed
from nextpick.api.asking import Recommending
from nextpick.config import Settings, load_settings
from nextpick.live.dispatch import Dispatcher
from nextpick.live.live import open_live


class Model(Recommending):
    """Made by `load`. It answers as the service would, and may be shared among threads."""

    def __init__(self, settings: Settings, version: str | None) -> None:
        with ExitStack() as stack:
            self._live = stack.enter_context(open_live(settings, version))
            self._dispatcher = Dispatcher(self._live)
            stack.enter_context(self._dispatcher.following())
            self._stack = stack.pop_all()

    @property
    def version(self) -> str:
        return self._live.view.version.name

    def close(self) -> None:
        self._stack.close()

    def _list(self, query: ListQuery) -> Recommendation:
        return completed(self._dispatcher.answer(query))

    def _explanation(self, query: ExplainQuery) -> Explanation:
        return completed(self._dispatcher.explain(query))


def load(
    home: str | Path | None = None,
    *,
    version: str | None = None,
    config: str | Path | None = None,
    store: str | None = None,
    registry: str | None = None,
) -> Model:
    """Open a version, by default whichever is live. The arguments are the commands' flags."""
    path = None if config is None else Path(config)
    return Model(load_settings(path, home=home, store=store, registry=registry), version)
