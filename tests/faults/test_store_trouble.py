import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import apsw
import psutil
import pytest

from tests.support.load import NO_SHEDDING, Load, figure, sized, write
from tests.support.processes import STORE_TIMEOUT, Service, wait_until

EDITS = [
    ("PUT", "/items", {"id": "x"}),
    ("PATCH", "/items", {"id": "x", "hidden": True}),
    ("DELETE", "/items?item=x", None),
    ("PUT", "/users", {"id": "x", "attributes": {}}),
    ("POST", "/users/merge", {"from": "x", "into": "y"}),
    ("DELETE", "/users?user=x", None),
    ("POST", "/events", {"user": "x", "item": "a1-1"}),
]


def slowest_refusal(service):
    """Of every kind of write, sent at once and then staggered."""

    def refused(place):
        time.sleep(place // len(EDITS) * 0.4)
        method, route, body = EDITS[place % len(EDITS)]
        response = service.http.request(method, route, json=body)
        assert (response.status_code, response.headers["Retry-After"]) == (503, "1")
        assert response.json()["reason"] == "store_unavailable"
        return response.elapsed.total_seconds()

    with ThreadPoolExecutor(requests := len(EDITS) * sized(2, 8)) as pool:
        return max(pool.map(refused, range(requests)))


def seconds_until_accepted(writes):
    """A write that shares a batch with those queued in an outage is refused with them."""
    now = time.monotonic()
    wait_until(lambda: any(each.began > now and each.status == 200 for each in writes.outcomes))
    return time.monotonic() - now


@pytest.mark.usefixtures("default_timeouts")
def test_reads_stay_personal_while_redis_is_frozen_killed_and_restarted(home, redis_server):
    def send(number):
        return lambda: redis_server.process.send_signal(number)

    faults = [(send(signal.SIGSTOP), send(signal.SIGCONT)), (redis_server.kill, redis_server.start)]
    refusals, recoveries = [], []
    with Service("--home", home, "--store", redis_server.url, **NO_SHEDDING) as service:
        usual = service.ids(user="u1", paths="sasrec")
        with Load(service, sized(40, 200)) as reads, Load(service, 20, write) as writes:
            for fail, mend in faults * sized(1, 5):
                fail()
                answer = service.recommend(user="u1", paths="sasrec")
                assert answer["degraded"] == ["store_unavailable"]
                assert [item["id"] for item in answer["items"]] == usual
                refusals.append(slowest_refusal(service))
                mend()
                wait_until(lambda: not service.recommend(user="u1")["degraded"])
                recoveries.append(seconds_until_accepted(writes))
        wait_until(lambda: service.metric("nextpick_store_errors_total"))
        assert service.metric("nextpick_degraded_answers_total", reason="store_unavailable") >= 2
    assert reads.statuses() == {200}
    assert all(each.answer["personalized"] for each in reads.outcomes)
    assert writes.statuses() == {200, 503}
    figure("reads", len(reads.outcomes))
    figure("slowest read, s", reads.seconds(100), 0.25)
    figure("slowest refusal of a write, s", max(*refusals, writes.seconds(100, 503)), 2)
    figure("from whole reads until an accepted write, s", max(recoveries), 2)


def test_a_locked_sqlite_file_refuses_writes_and_holds_up_no_read(home):
    """A read that waited behind a write would time out, since a write waits ten times as long."""
    timeout = sized({STORE_TIMEOUT: "750"}, {})
    with Service("--home", home, **timeout, **NO_SHEDDING) as service:
        with closing(apsw.Connection(str(home / "store.sqlite"))) as other:
            other.set_busy_timeout(60_000)
            other.execute("BEGIN IMMEDIATE")
            with Load(service, 40) as reads:
                figure("slowest refusal of a write, s", slowest_refusal(service), 2)
        service.http.post("/events", json=EDITS[-1][2]).raise_for_status()
    assert {(each.status, *each.answer["degraded"]) for each in reads.outcomes} == {(200,)}
    figure("slowest read, s", reads.seconds(100), 0.25)


def test_a_store_with_no_room_acknowledges_only_what_it_keeps(home, store_url, request):
    def limit(size):
        if store_url.startswith("redis"):
            request.getfixturevalue("redis_server").client.config_set("maxmemory", size or 0)
        elif hasattr(psutil, "RLIMIT_FSIZE"):
            [worker], no_limit = service.workers(), psutil.RLIM_INFINITY
            worker.rlimit(psutil.RLIMIT_FSIZE, (size or no_limit, no_limit))
        else:
            pytest.skip("Only Linux can limit the files of a running process.")

    def send(batch):
        events = [{"user": "me", "item": "a1-1", "id": f"{batch}-{n:0400}"} for n in range(100)]
        return service.http.post("/events", json=events)

    def held():
        return len(service.http.get("/users", params={"user": "me"}).json()["events"])

    with Service("--home", home, "--store", store_url) as service:
        limit(3_000_000)
        batch, refusal = next((n, got) for n in range(200) if (got := send(n)).status_code != 200)
        assert (refusal.status_code, refusal.headers["Retry-After"]) == (503, "1")
        assert held() == 100 * batch > 0
        assert service.recommend(user="me")["degraded"] == []
        limit(None)
        assert send(batch).json() == {"accepted": 100, "duplicates": 0}
        assert held() == 100 * (batch + 1)
