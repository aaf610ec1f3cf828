"""Logging lists and crediting events, off the request path."""

import threading
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import lru_cache
from itertools import takewhile
from typing import Generic, TypeVar

from nextpick.answering.answers import Recommendation
from nextpick.answering.cursor import shown_in
from nextpick.answering.query import ListQuery, Paged
from nextpick.data.events import DAY, HOUR, SECOND
from nextpick.data.ids import stable_hash
from nextpick.errors import StoreUnavailableError
from nextpick.live.chores import repeating
from nextpick.live.dispatch import Dispatcher
from nextpick.measuring.booking import Booking, Order
from nextpick.measuring.crediting import credits_for, owners_of, responses_in
from nextpick.measuring.sheets import log_sheet
from nextpick.measuring.trials import chance_of
from nextpick.paths import PATHS
from nextpick.stores.base import PAGE, Event
from nextpick.stores.journal import Impression, Journal, shelved
from nextpick.stores.opening import open_journal

WRITE_SECONDS, SWEEP_SECONDS = 1.0, 60.0
CREDIT_DELAY = 3 * SECOND
"""By then every worker has written the lists that came before an event."""

MOST_WAITING_ITEMS, MOST_WAITING_EVENTS = 300_000, 100_000
SOURCES = (*PATHS, "listed")

Entry = TypeVar("Entry")


@lru_cache(4096)
def _sources(*paths: str) -> int:
    return sum(1 << SOURCES.index(path) for path in paths)


class Backlog(Generic[Entry]):
    """Entries wait with their times, up to a total size."""

    def __init__(self, room: int) -> None:
        self._entries, self._room = deque[tuple[Entry, int, int]](), room
        self._lock = threading.Lock()

    def add(self, entry: Entry, time: int, size: int = 1) -> bool:
        with self._lock:
            if fits := size <= self._room:
                self._entries.append((entry, time, size))
                self._room -= size
        return fits

    def take(self, until: float) -> list[tuple[Entry, int]]:
        taken: list[tuple[Entry, int]] = []
        with self._lock:
            while self._entries and self._entries[0][1] <= until and len(taken) < PAGE:
                entry, time, size = self._entries.popleft()
                taken.append((entry, time))
                self._room += size
        return taken


class Recorder:
    """What cannot be written is dropped and counted: no list and no event is held up for it."""

    def __init__(self, dispatcher: Dispatcher, journal: Journal) -> None:
        self.journal, self._live, self._trials = journal, dispatcher.live, dispatcher.trials
        self._settings = self._live.settings.impressions
        self._lists = Backlog[Impression](MOST_WAITING_ITEMS)
        self._events = Backlog[Event](MOST_WAITING_EVENTS)
        self.outcomes = Counter[str]()
        """`logged` and `dropped` lists, and `uncredited` events, which were dropped too."""
        self._booked, self._counting = Counter[str](), threading.Lock()
        # A worker may have died between an erasure's two steps.
        long_ago = self._live.clock() - HOUR
        settled = takewhile(lambda move: move.time < long_ago, self._live.ledger.erased_after(0))
        self._erased_until = max((move.position for move in settled), default=0)

    def note_list(self, query: ListQuery, answer: Recommendation) -> None:
        """It may change the end of the answer's `request_id`."""
        previews = isinstance(query, Paged) and query.variant is not None
        if previews or not (query.track and self._settings.sample and answer.items):
            return
        owner = None if query.user is None else stable_hash(query.user)
        if not self._is_sampled(stable_hash(answer.request_id) if owner is None else owner):
            return
        if owner is not None:
            answer.request_id = shelved(answer.request_id, owner)
        shown = self._impression(query, answer, owner)
        if not self._lists.add(shown, self._live.clock(), len(shown.items) + 5):
            self._count("dropped", 1)

    def note_events(self, events: Sequence[Event], now: int) -> None:
        if self._settings.sample:
            self._count("uncredited", sum(not self._events.add(each, now) for each in events))

    def write(self, delay: int = CREDIT_DELAY) -> None:
        """One thread at a time. Erasures come after lists, and so cover those that were waiting."""
        now = self._live.clock()
        while lists := [each for each, _ in self._lists.take(now)]:
            self._write_lists(lists)
        self._write_outcomes()
        self._repeat_erasures()
        while events := self._events.take(now - delay):
            try:
                self._credit(events)
            except StoreUnavailableError:
                self._count("uncredited", len(events))
                raise

    def erase(self, user: str) -> None:
        self.journal.erase(self._live.ledger.leading_to(user), self._live.clock())

    @contextmanager
    def running(self) -> Iterator[None]:
        with (
            repeating(self.write, seconds=WRITE_SECONDS),
            repeating(self.journal.sweep, seconds=SWEEP_SECONDS),
        ):
            yield
        with suppress(StoreUnavailableError):
            self.write(delay=0)

    def _is_sampled(self, owner: int) -> bool:
        return self._settings.sample == 1 or chance_of(owner, "sample") < self._settings.sample

    def _impression(
        self, query: ListQuery, answer: Recommendation, owner: int | None
    ) -> Impression:
        scenario, start, arm = query.route, 0, None
        if isinstance(query, Paged):
            scenario, start = query.scenario or scenario, len(shown_in(query.cursor))
            if answer.experiment and answer.variant:
                arm = self._trials[answer.experiment].key, answer.variant
        sources = [_sources(*each.paths) for each in answer.items]
        about = answer.request_id, owner, scenario, answer.model, arm, start
        return Impression(*about, SOURCES, sources, [each.id for each in answer.items])

    def _booking(self) -> Booking:
        return Booking(self.journal, self._trials.values(), self._live.clock())

    def _write_lists(self, lists: list[Impression]) -> None:
        sheet, written = log_sheet(self._live.clock() // DAY), 0
        try:
            so_far = self.journal.counts([sheet])[sheet].get("logged", 0)
            so_far += self.outcomes["logged"] - self._booked["logged"]
            if kept := lists[: max(self._settings.max_per_day - int(so_far), 0)]:
                (booking := self._booking()).add_lists(kept)
                booking.close()
                written = len(kept)
        finally:
            self._count("logged", written)
            self._count("dropped", len(lists) - written)

    def _write_outcomes(self) -> None:
        with self._counting:
            outcomes = self.outcomes.copy()
        if new := outcomes - self._booked:
            self.journal.add_counts({log_sheet(self._live.clock() // DAY): new})
            self._booked = outcomes

    def _repeat_erasures(self) -> None:
        """Another worker took the request, and knew nothing of the lists that waited here."""
        ledger = self._live.ledger
        for move in ledger.erased_after(self._erased_until):
            self.journal.erase(ledger.givers_of(move.user), move.time)
            self._erased_until = move.position

    def _credit(self, events: Sequence[tuple[Event, int]]) -> None:
        ledger, booking = self._live.ledger, self._booking()
        responses = responses_in(events, self._live.view.meaning, self._settings)
        window = int(self._settings.window_hours * HOUR)
        if credits := credits_for(responses, ledger, self.journal, window):
            booking.add_credits(credits)
        values = defaultdict[Order, float](float)
        for each in responses:
            if each.value:
                values[Order(tuple(owners_of(each, ledger)), each.moment)] += each.value
        booking.add_values(values)
        booking.close()

    def _count(self, outcome: str, times: int) -> None:
        with self._counting:
            self.outcomes[outcome] += times


@contextmanager
def open_recorder(dispatcher: Dispatcher) -> Iterator[Recorder]:
    with closing(open_journal(dispatcher.live.settings)) as journal:
        yield Recorder(dispatcher, journal)
