import pytest

from nextpick.versions.registry import Registry
from tests.faults.test_bad_models import a_tenth, shuffled
from tests.support import shop


@pytest.mark.parametrize(
    ("rows", "verdict"), [(shuffled, "refused"), (a_tenth, "refused"), (shop.events, "passed")]
)
def test_a_scrambled_or_short_export_stays_out_unless_forced(home, quick_train, rows, verdict):
    registry, export = Registry(str(home / "models")), shop.write_files(home, rows())[0]
    result = quick_train(export, home=home, force=False)
    assert result["gate"]["verdict"] == verdict
    assert (registry.live() == result["version"]) == result["promoted"] == (verdict == "passed")
    assert quick_train(export, home=home, force=True)["version"] == registry.live()


def test_a_damaged_live_version_does_not_block_its_replacement(home, quick_train, shop_files):
    registry = Registry(str(home / "models"))
    (registry.verified(registry.live()) / "rules.json").write_text("")
    assert quick_train(shop_files[0], home=home, force=False)["promoted"]
