import asyncio

from nextpick_service.convoy import MOST_AT_ONCE, Convoy


def work(name, stages, log):
    for stage in range(stages):
        log.append((stage, name))
        yield
    if name == "bad":
        raise ValueError(name)
    return name


def test_waiting_requests_take_each_stage_together_and_fail_alone():
    async def main():
        convoy = Convoy()
        outcomes = [convoy.join(work(*each, log)) for each in (("a", 2), ("bad", 1), ("c", 2))]
        return await asyncio.gather(*outcomes, return_exceptions=True)

    log = []
    first, error, last = asyncio.run(main())
    assert (first, repr(error), last) == ("a", "ValueError('bad')", "c")
    assert log == [(0, "a"), (0, "bad"), (0, "c"), (1, "a"), (1, "c")]


def test_a_crowd_goes_in_turns_and_whoever_has_left_is_passed_over():
    async def main():
        convoy = Convoy()
        gone, *others = [convoy.join(work(name, 2, log)) for name in range(2 * MOST_AT_ONCE + 1)]
        gone.cancel()
        return await asyncio.gather(*others), await convoy.join(work("later", 1, []))

    log = []
    assert asyncio.run(main()) == (list(range(1, 2 * MOST_AT_ONCE + 1)), "later")
    assert (0, 0) not in log
    assert log.index((1, MOST_AT_ONCE - 1)) < log.index((0, MOST_AT_ONCE))
