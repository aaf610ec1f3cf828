"""What the log and the metrics say when a batch of requests fails, or the store is restored."""

import asyncio
from contextlib import ExitStack

import pytest

from nextpick.analytics.recorder import open_recorder
from nextpick.runtime.router import ExperimentRouter
from nextpick.schemas.requests import Query
from nextpick_service.batching import RecommendationBatcher
from nextpick_service.telemetry.metrics import METRICS_REGISTRY, WorkerGauges
from tests.support.views import Site

USERS = ("u1", "u2", "u3")


@pytest.fixture
def site(home):
    with ExitStack() as stack:
        yield Site(stack, home=home)


def total(name):
    return METRICS_REGISTRY.get_sample_value(f"nextpick_{name}_total") or 0


def in_one_batch(batchables):
    async def main():
        batcher = RecommendationBatcher(60)
        return await asyncio.gather(*map(batcher.submit, batchables), return_exceptions=True)

    return asyncio.run(main())


def lists_in_one_batch(site):
    queries = [Query(user=user, paths=["ibcf"]) for user in USERS]
    return in_one_batch(map(site.runtime.recommender.recommend, queries))


def break_ibcf(site, monkeypatch, from_size):
    class PathError(Exception):
        pass

    path_class = type(site.runtime.state.version.paths["ibcf"])
    original_recall = path_class.recall

    def recall(path, batch, count):
        if len(batch) >= from_size:
            raise PathError("the shapes differ")
        return original_recall(path, batch, count)

    monkeypatch.setattr(path_class, "recall", recall)


def test_a_failure_of_batches_alone_is_counted_each_time_and_logged_once(site, monkeypatch, caplog):
    expected = [answer.items for answer in lists_in_one_batch(site)]
    break_ibcf(site, monkeypatch, from_size=2)
    before = total("batch_failures")
    for _ in range(2):
        assert [answer.items for answer in lists_in_one_batch(site)] == expected
    assert [str(record.exc_info[1]) for record in caplog.records] == ["the shapes differ"]
    assert total("batch_failures") == before + 2


def test_a_path_that_fails_for_lone_requests_too_is_reported_only_as_theirs(
    site, monkeypatch, caplog
):
    break_ibcf(site, monkeypatch, from_size=1)
    before = total("batch_failures")
    assert all(answer.degraded for answer in lists_in_one_batch(site))
    assert set(caplog.messages) == {"The ibcf path failed"}
    assert total("batch_failures") == before


@pytest.mark.parametrize(("largest_batch", "failures"), [(3, 0), (1, 1)])
def test_one_bad_request_is_no_batch_failure_and_hides_none(largest_batch, failures):
    def invert(numbers):
        if len(numbers) > largest_batch:
            raise MemoryError
        return [1 / number for number in numbers]

    def batchable(number):
        return (yield invert, number)

    before = total("batch_failures")
    first, error, last = in_one_batch(map(batchable, (1, 0, 4)))
    assert (first, type(error), last) == (1, ZeroDivisionError, 0.25)
    assert total("batch_failures") == before + failures


def test_each_recovery_of_the_store_is_counted_once(site):
    before = total("store_recoveries")
    site.store.breaker.recoveries = 1
    with open_recorder(ExperimentRouter(site.runtime)) as recorder:
        gauges = WorkerGauges(site.runtime, recorder)
        assert total("store_recoveries") == before + 1
        site.store.breaker.recoveries += 2
        gauges.update()
        gauges.update()
    assert total("store_recoveries") == before + 3
