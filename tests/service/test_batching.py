import asyncio
from types import SimpleNamespace

import pytest

from nextpick.errors import OverloadedError
from nextpick.recall.context import REQUEST_BATCH_SIZE
from nextpick_service.batching import INITIAL_QUEUE_LIMIT, MIN_QUEUE_LIMIT, RecommendationBatcher


class Inverter(list):
    """Keeps outcome batch that it was given."""

    __hash__ = object.__hash__

    def __call__(self, numbers):
        self.append(list(numbers))
        return [1 / number for number in numbers]


def batchable(run, number):
    return (yield run, number)


def test_a_backlog_is_bounded_by_the_speed_and_overdue_requests_are_dropped(monkeypatch):
    def slow(numbers):
        clock.now += len(numbers) / 256
        return numbers

    async def main():
        batcher = RecommendationBatcher(max_wait=0.5)
        futures = [batcher.submit(batchable(slow, number)) for number in range(INITIAL_QUEUE_LIMIT)]
        with pytest.raises(OverloadedError):
            batcher.submit(batchable(slow, 0))
        await futures[5 * REQUEST_BATCH_SIZE]
        assert batcher.is_full
        outcomes = await asyncio.gather(*futures, return_exceptions=True)
        assert not batcher.is_full
        return sum(not isinstance(outcome, OverloadedError) for outcome in outcomes)

    clock = SimpleNamespace(now=1.0, monotonic=lambda: clock.now)
    monkeypatch.setattr("nextpick_service.batching.time", clock)
    # Those answered in the first second, and the newest.
    assert asyncio.run(main()) == 256 + MIN_QUEUE_LIMIT


def test_waiting_requests_share_a_call_and_fail_alone():
    async def main():
        batcher = RecommendationBatcher(60)
        first = [batcher.submit(batchable(run, number)) for number in (1, 0)]
        await asyncio.sleep(0)
        return await asyncio.gather(
            *first, batcher.submit(batchable(run, 4)), return_exceptions=True
        )

    run = Inverter()
    first, error, last = asyncio.run(main())
    assert (first, type(error), last) == (1, ZeroDivisionError, 0.25)
    assert run == [[1, 0, 4], [1], [0], [4]]


def test_a_burst_is_split_into_batches_and_cancelled_requests_are_skipped():
    async def main():
        batcher = RecommendationBatcher(60)
        gone, *others = [
            batcher.submit(batchable(run, number)) for number in range(2 * REQUEST_BATCH_SIZE + 1)
        ]
        gone.cancel()
        return await asyncio.gather(*others), await batcher.submit(batchable(run, 2))

    run = Inverter()
    assert asyncio.run(main()) == ([1 / n for n in range(1, 2 * REQUEST_BATCH_SIZE + 1)], 0.5)
    assert list(map(len, run)) == [REQUEST_BATCH_SIZE - 1, REQUEST_BATCH_SIZE, 1, 1]
