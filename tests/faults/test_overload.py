import socket
import time
from functools import partial

import pytest

from tests.support.load import Load, figure, megabytes, read, sized, write
from tests.support.processes import Service, wait_until


def from_waiting_callers(service, request, callers):
    """Up to the batcher's MIN_QUEUE_LIMIT callers are never shed, even if the machine pauses."""
    with Load(service, request=request, callers=callers) as load:
        time.sleep(sized(0.3, 5))
        wait_until(lambda: len(load.outcomes) >= 10 * callers)
    assert load.statuses() == {200}
    return load


def test_five_times_capacity_is_shed_and_leaves_no_trace(home):
    """The lists are long, or the generator could not ask for five times as many as are served."""
    request, seconds = partial(read, k=150), sized(3, 60)
    with Service("--home", home, NEXTPICK_MAX_WAIT_MS=sized("50", "500")) as service:
        # Little's law. Unlike a count over a time, the median is not moved by a pause.
        capacity = 32 / from_waiting_callers(service, request, 32).seconds(50)
        sizes, probes = [megabytes(service)], []
        before = from_waiting_callers(service, request, 4)
        with Load(service, 5 * capacity, request) as flood:
            began = time.monotonic()
            while time.monotonic() < began + seconds or 503 not in flood.statuses():
                assert time.monotonic() < began + seconds + 30, "nothing was shed"
                if time.monotonic() > began + seconds and 503 not in flood.statuses():
                    flood.rate *= 1.1  # The machine was busier when the capacity was measured.
                time.sleep(1)
                probes.append(service.http.get("/healthz", headers={"Connection": "close"}))
                sizes.append(megabytes(service))
            ended = time.monotonic()
        after = from_waiting_callers(service, request, 4)
        refused = [each for each in flood.outcomes if each.status == 503]
        assert service.metric("nextpick_requests_total", status="503") == len(refused)
    assert flood.statuses() == {200, 503}
    assert {each.answer["reason"] for each in refused} == {"overloaded"}
    assert {each.status_code for each in probes} == {200}
    figure("capacity, a second", capacity)
    figure("sent, in capacities", len(flood.outcomes) / (ended - began) / capacity)
    figure(
        "served, in capacities", (len(flood.outcomes) - len(refused)) / (ended - began) / capacity
    )
    figure("median refusal, s", flood.seconds(50, 503), 1.25)
    figure("p99 of refusals, s", flood.seconds(99, 503))
    figure("p99 of answers, s", flood.seconds(99), 2)
    figure(
        "slowest probe on a new connection, s", max(p.elapsed for p in probes).total_seconds(), 3
    )
    figure("growth of memory, MB", max(sizes) - sizes[0], 100)
    figure("until the last answer, s", after.outcomes[0].began - ended, 5)
    figure("median afterwards, against before", after.seconds(50) / before.seconds(50), 2)


def test_callers_who_ask_again_at_once_leave_time_for_answers_and_probes(home):
    request, callers = partial(read, k=150), sized(300, 2500)
    with Service("--home", home, NEXTPICK_MAX_WAIT_MS=sized("10", "500")) as service:
        capacity = 32 / from_waiting_callers(service, request, 32).seconds(50)
        with Load(service, request=request, callers=callers) as flood:
            wait_until(lambda: 503 in flood.statuses())
            began, first = time.monotonic(), len(flood.outcomes)
            for _ in range(sized(3, 40)):
                time.sleep(0.25)
                service.http.get("/readyz", headers={"Connection": "close"}).raise_for_status()
            seconds, measured = time.monotonic() - began, flood.outcomes[first:]
    assert flood.statuses() == {200, 503}
    served = sum(each.status == 200 for each in measured) / seconds
    figure("share of capacity lost", 1 - served / capacity, 0.3)


def begun_write(service):
    """A connection on which the service is waiting for the last byte of a body."""
    connection, request = socket.create_connection(("127.0.0.1", service.port), 60), write()
    connection.sendall(request[:-1].replace(b"Host:", b"Expect: 100-continue\r\nHost:"))
    assert b"100 Continue" in connection.recv(1000)
    return connection


def is_closed(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


def terminate(service, workers):
    """Send SIGTERM once all workers serve, and return when that was."""
    wait_until(lambda: service.metric("nextpick_workers") == workers)
    service.process.terminate()
    return time.monotonic()


@pytest.mark.parametrize("workers", sized([1], [1, 2]))
def test_sigterm_closes_the_port_and_finishes_open_requests(home, workers):
    with (
        Service("--home", home, "--workers", workers, NEXTPICK_SHUTDOWN_SECONDS="3600") as service,
        begun_write(service) as finishing,
    ):
        terminate(service, workers)
        wait_until(lambda: is_closed(service.port))
        finishing.sendall(b"}")
        assert b'"accepted":1' in finishing.makefile("rb").read()
        assert service.process.wait(120) == 0


@pytest.mark.parametrize("workers", sized([1], [1, 2]))
def test_sigterm_waits_only_so_long_for_a_request_that_never_ends(home, workers):
    with (
        Service("--home", home, "--workers", workers, NEXTPICK_SHUTDOWN_SECONDS="1") as service,
        begun_write(service),
    ):
        began = terminate(service, workers)
        # The request would time out by itself after 30 s.
        assert service.process.wait(25) == 0
        figure("until exit, with a limit of 1 s", time.monotonic() - began, 4)
