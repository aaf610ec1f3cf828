"""A worker whose store is held in the middle of a read."""

import asyncio
import random
import threading
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from nextpick.analytics.recorder import open_recorder
from nextpick.errors import StoreUnavailableError
from nextpick.runtime.router import ExperimentRouter
from nextpick.schemas.requests import Query
from nextpick.storage.health import CircuitBreaker, StoreTimeouts
from nextpick.util.batching import StoreRead
from nextpick_service.batching import MAX_READING_BATCHES, RecommendationBatcher
from nextpick_service.context import AppContext
from nextpick_service.store_reads import (
    LOOP_WAIT_SECONDS,
    RECHECK_INTERVAL,
    REMEMBERED_READS,
    SLOW_READS,
    STALL_SECONDS,
    ReadHistory,
    StoreReadScheduler,
)
from tests.support.views import Site, ids_in

PATIENCE_SECONDS = 60


class HeldReply:
    """Makes the next call of a method read as usual, and then keep its reply until `release`."""

    def __init__(self, monkeypatch, owner, name):
        self._has_read = threading.Event()
        self._released = threading.Event()
        self._error = None
        original = getattr(owner, name)

        def held(*arguments):
            reply = original(*arguments)
            if not self._has_read.is_set():
                self._has_read.set()
                assert threading.current_thread() is not threading.main_thread()
                assert self._released.wait(PATIENCE_SECONDS)
                if self._error:
                    raise self._error
            return reply

        monkeypatch.setattr(owner, name, held)

    async def reached(self):
        assert await asyncio.to_thread(self._has_read.wait, PATIENCE_SECONDS)

    def release(self, error=None):
        self._error = error
        self._released.set()


@pytest.fixture
def site(home, redis_server):
    scenarios = {"home": {"source": "best_sellers", "rotate_after": 2}}
    with ExitStack() as stack:
        site = Site(stack, home=home, store=redis_server.url, scenarios=scenarios)
        site.router = ExperimentRouter(site.runtime)
        site.recorder = stack.enter_context(open_recorder(site.router))
        yield site


def run_worker(site, scenario):
    """Run a coroutine function, which is given a function that submits a query to a batcher."""

    async def main():
        batcher = AppContext(site.router, site.recorder).recommendation_batcher
        await scenario(lambda **query: batcher.submit(site.router.answer(Query(**query))))

    asyncio.run(main())


def test_later_requests_pass_a_held_one_and_see_what_it_is_too_early_for(site, monkeypatch):
    site.send(*({"user": "me", "item": f"a0-{number}"} for number in range(5)))
    before = site.ids(user="me")
    held = HeldReply(monkeypatch, site.store, "read_users")

    async def scenario(ask):
        early = ask(user="me")
        await held.reached()
        site.send({"user": "me", "item": before[0]})
        site.patch({"id": before[1], "hidden": True})
        later = ids_in(await ask(user="me"))
        assert not {before[0], before[1]} & set(later)
        assert not early.done()
        held.release()
        assert ids_in(await early) == before
        # The held read was cached last, although it is the older one.
        assert ids_in(await ask(user="me")) == later

    run_worker(site, scenario)


def test_a_user_who_is_erased_during_a_read_is_not_cached(site, monkeypatch):
    site.send(*({"user": "me", "item": f"a0-{number}"} for number in range(5)))
    held = HeldReply(monkeypatch, site.store, "read_users")

    async def scenario(ask):
        early = ask(user="me")
        await held.reached()
        site.store.merge_or_erase_user("me", None)
        site.runtime.sync()
        held.release()
        assert (await early).personalized
        assert not site.runtime._store_sync.history_reader._cache
        assert not (await ask(user="me")).personalized

    run_worker(site, scenario)


def test_a_held_read_that_fails_gives_a_degraded_list(site, monkeypatch):
    held = HeldReply(monkeypatch, site.store, "read_users")

    async def scenario(ask):
        cancelled, kept = ask(user="u1"), ask(user="u2")
        await held.reached()
        cancelled.cancel()
        assert not (await ask()).degraded
        held.release(StoreUnavailableError("Timeout"))
        answer = await kept
        assert (answer.degraded, len(answer.items)) == (["store_unavailable"], 10)

    run_worker(site, scenario)


def test_a_held_impression_log_delays_only_the_rotated_lists_of_a_batch(site, monkeypatch):
    held = HeldReply(monkeypatch, type(site.recorder.impression_store), "find_by_scenario")

    async def scenario(ask):
        rotated, plain = ask(user="u1", scenario="home"), ask(user="u2")
        await held.reached()
        assert not (await plain).degraded
        assert not rotated.done()
        held.release()
        assert not (await rotated).degraded

    run_worker(site, scenario)


class Doubler(StoreRead):
    """A read that waits while its gate is closed, and notes where it ran."""

    def __init__(self):
        self.gate = threading.Event()
        self.gate.set()
        self.ran_on_loop = []
        self.sizes = []

    def needs_store(self, numbers):
        return True

    def __call__(self, numbers):
        self.ran_on_loop.append(threading.current_thread() is threading.main_thread())
        self.sizes.append(len(numbers))
        assert self.gate.wait(PATIENCE_SECONDS)
        return [2 * number for number in numbers]

    def repeat(self, number, times=1):
        for _ in range(times):
            number = yield self, number
        return number


@pytest.fixture
def read_time(monkeypatch):
    """Every read seems to wait for this object's `seconds`."""
    read_time = SimpleNamespace(seconds=0.0)
    add = ReadHistory.add
    monkeypatch.setattr(ReadHistory, "add", lambda self, _: add(self, read_time.seconds))
    return read_time


def batcher_with(timeout=0.15):
    breaker = CircuitBreaker(StoreTimeouts(timeout, 10 * timeout))
    store = SimpleNamespace(breaker=breaker, concurrent_reads=8)
    return RecommendationBatcher(PATIENCE_SECONDS, StoreReadScheduler(store))


@pytest.mark.parametrize(("timeout", "uses_loop"), [(0.15, True), (1.0, False)])
def test_the_loop_reads_only_a_store_that_has_been_fast_and_cannot_hold_it_long(
    read_time, timeout, uses_loop
):
    async def main():
        batcher = batcher_with(timeout)

        async def places(count, seconds):
            read.ran_on_loop.clear()
            read_time.seconds = seconds
            assert await batcher.submit(read.repeat(1, count)) == 2**count
            return read.ran_on_loop

        in_threads = [False] * REMEMBERED_READS
        assert await places(REMEMBERED_READS + 1, 0) == [*in_threads, uses_loop]
        assert await places(SLOW_READS + 1, 0.005) == [uses_loop] * SLOW_READS + [False]
        assert await places(2, 0) == [False, uses_loop]
        assert await places(1, STALL_SECONDS) == [uses_loop]
        assert await places(REMEMBERED_READS + 1, 0) == [*in_threads, uses_loop]

    read = Doubler()
    asyncio.run(main())


def test_a_slow_store_is_given_the_chance_to_prove_fast_now_and_then():
    history = ReadHistory()
    for _ in range(SLOW_READS):
        history.add(0.005)
    waits = [history.next_loop_wait() for _ in range(2 * RECHECK_INTERVAL)]
    assert waits.count(LOOP_WAIT_SECONDS) == 2


def test_callers_of_a_slow_store_are_split_so_that_some_compute_while_others_read(read_time):
    async def main():
        batcher = batcher_with()
        await batcher.submit(read.repeat(1, SLOW_READS))
        read.sizes.clear()
        read.gate.clear()
        futures = [batcher.submit(read.repeat(number)) for number in range(32)]
        while sum(read.sizes) < 32:
            await asyncio.sleep(0.001)
        read.gate.set()
        await asyncio.gather(*futures)

    read_time.seconds = 0.005
    read = Doubler()
    asyncio.run(main())
    assert read.sizes == [16, 16]


def test_a_backlog_behind_a_held_store_stays_in_the_queue_and_is_all_answered():
    async def main():
        batcher = batcher_with()
        rng = random.Random(0)
        repeats = [rng.randint(1, 3) for _ in range(500)]
        futures = [batcher.submit(read.repeat(n, times)) for n, times in enumerate(repeats)]
        while len(read.sizes) < MAX_READING_BATCHES:
            await asyncio.sleep(0.001)
        assert len(batcher._queue) == 500 - sum(read.sizes)
        read.gate.set()
        assert await asyncio.gather(*futures) == [n * 2**times for n, times in enumerate(repeats)]
        assert batcher._paused_count == 0

    read = Doubler()
    read.gate.clear()
    asyncio.run(main())
