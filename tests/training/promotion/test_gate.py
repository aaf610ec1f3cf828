import pytest

from nextpick import InputError
from nextpick.registry.registry import Registry
from nextpick_training.commands import train
from tests.faults.test_bad_models import a_tenth, shuffled
from tests.support import shop
from tests.support.load import publish_copy


@pytest.mark.parametrize(
    ("rows", "verdict"), [(shuffled, "refused"), (a_tenth, "refused"), (shop.events, "passed")]
)
def test_a_scrambled_or_short_export_stays_out_unless_forced(home, quick_train, rows, verdict):
    registry = Registry(str(home / "models"))
    export = shop.write_files(home, rows())[0]
    result = quick_train(export, home=home, force=False)
    assert result["gate"]["verdict"] == verdict
    assert (
        (registry.live_version() == result["version"])
        == result["promoted"]
        == (verdict == "passed")
    )
    assert quick_train(export, home=home, force=True)["version"] == registry.live_version()


def test_a_damaged_live_version_does_not_block_its_replacement(home, quick_train, shop_files):
    registry = Registry(str(home / "models"))
    (registry.verified_folder(registry.live_version()) / "rules.json").write_text("")
    assert quick_train(shop_files[0], home=home, force=False)["promoted"]


def test_the_gate_then_compares_with_the_version_that_workers_fall_back_on(home, quick_train):
    registry = Registry(str(home / "models"))
    sound = registry.live_version()
    damaged = publish_copy(registry)
    registry.promote(damaged)
    (registry.verified_folder(damaged) / "rules.json").write_text("")
    gate = quick_train(shop.write_files(home, a_tenth())[0], home=home, force=False)["gate"]
    assert (gate["verdict"], gate["against"]) == ("refused", sound)


def test_a_rollback_during_training_stands(home, quick_train, shop_files, monkeypatch):
    registry = Registry(str(home / "models"))
    load_training_input = train.load_training_input
    before = registry.live_version()
    registry.promote(publish_copy(registry))

    def roll_back_then_load(*arguments):
        registry.rollback()
        return load_training_input(*arguments)

    monkeypatch.setattr(train, "load_training_input", roll_back_then_load)
    assert not quick_train(shop_files[0], home=home)["promoted"]
    assert registry.live_version() == before


def test_a_damaged_catalogue_is_read_from_its_version(home):
    registry = Registry(str(home / "models"))
    next(home.glob("models/catalogue/*/columns.json")).write_text("")
    assert len(registry.load_catalogue().items) == len(shop.items())


def test_a_pointer_that_cannot_be_read_counts_as_a_refusal(home, open_site):
    site = open_site(registry=str(home / "models"))
    pointer = home / "models/live.json"
    original = pointer.read_text()
    pointer.write_text('{"format": 99}')
    with pytest.raises(InputError, match="Upgrade"):
        site.runtime.reload_if_changed()
    assert site.runtime.refused_target
    pointer.write_text(original)
    site.runtime.reload_if_changed()
    assert not site.runtime.refused_target
