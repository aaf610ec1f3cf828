"""Events that came with the public key are learned from, but are never sales."""

from contextlib import closing

import pytest

import nextpick
from nextpick.config.settings import Settings
from nextpick.data.events import PUBLIC, SECOND
from nextpick.registry.registry import Registry
from nextpick.storage.base import PUBLIC_ID_PREFIX, Event
from nextpick.storage.factory import open_store
from nextpick_training.ingest.sources import choose_input_sources
from nextpick_training.pipeline.sources import read_export
from nextpick_training.pipeline.training_input import load_training_input
from tests.support import shop
from tests.support.processes import nextpick as run_command

TIME = shop.START + 30 * 86_400


def purchase(user, event_id, item, seconds_later=0):
    return Event(user, event_id, item, (TIME + seconds_later) * SECOND, "purchase")


def test_a_page_s_purchase_takes_no_exported_row_from_the_backend_s(tmp_path):
    settings = Settings(home=tmp_path / "home")
    registry = Registry.from_settings(settings)
    rows = [("ann", "1", "a", TIME), ("", "2", "b", TIME)]
    file = shop.write_csv(tmp_path / "orders.csv", ["user", "order_id", "item", "time"], rows)
    with closing(open_store(settings)) as store:
        store.add_events(
            [
                purchase("ann", PUBLIC_ID_PREFIX + "1", "a"),
                purchase("ann", "1", "a", seconds_later=5),
                purchase("passer-by", PUBLIC_ID_PREFIX + "2", "b"),
            ]
        )
        export = read_export(choose_input_sources([file], settings), registry, settings)
        data = load_training_input(export, store, registry, settings).data
    is_public = (data.events.extra_column("flags") & PUBLIC) != 0
    users = data.events.users
    assert sorted(data.users.ids.ids(users[~is_public])) == ["ann", "session:2"]
    assert sorted(data.users.ids.ids(users[is_public])) == ["ann", "passer-by"]


@pytest.mark.slow
def test_a_page_s_purchases_make_no_best_seller_after_they_are_trained_on(tmp_path):
    home = tmp_path / "home"
    events = [purchase(f"made-up{n}", PUBLIC_ID_PREFIX + "1", "a0-new") for n in range(60)]
    events += [purchase(f"buyer{n}", "1", "a1-new") for n in range(40)]
    with closing(open_store(Settings(home=home))) as store:
        store.add_events(events)
    run_command(
        "train", *shop.write_files(tmp_path), "--home", home, "--steps", 1, NEXTPICK_RANKER="false"
    )
    with nextpick.load(home) as model:
        best = [item.id for item in model.recommend(scenario="best_sellers", k=500).items]
    assert best[0] == "a1-new"
    assert "a0-new" not in best
