import sys
from datetime import datetime, timedelta

from nextpick.registry.registry import Registry
from tests.engine.registry.test_registry import publish


class MonthAhead(datetime):
    """A clock that runs 30 days ahead."""

    @classmethod
    def now(cls, tz=None):
        return datetime.now(tz) + timedelta(days=30)


def test_a_version_from_a_clock_that_ran_ahead_does_not_block_later_ones(tmp_path, monkeypatch):
    registry = Registry(str(tmp_path))
    with monkeypatch.context() as patch:
        for name, module in list(sys.modules.items()):
            if name.startswith("nextpick.registry.") and hasattr(module, "datetime"):
                patch.setattr(module, "datetime", MonthAhead)
        ahead = publish(registry)
        registry.promote(ahead)
    assert ahead[:8] > f"{datetime.now().astimezone() + timedelta(days=20):%Y%m%d}"
    later = [publish(registry) for _ in range(3)]
    registry.promote(later[-1])
    assert registry.version_names() == [ahead, *later]
    assert registry.pointer().catalogue == later[-1]
    assert registry.prune(keep=1) == [ahead, *later[:2]]
