from tests.support import shop, vector_shop
from tests.support.commands import invoke
from tests.support.processes import Service, nextpick


def test_index_takes_in_an_item_that_has_only_a_vector(tmp_path):
    home = ("--home", tmp_path / "home")
    events = shop.write_csv(tmp_path / "events.csv", ["user", "item", "timestamp"], shop.events())
    items = vector_shop.write_items(tmp_path / "items.csv", vector_shop.items())
    nextpick("train", events, "--items", items, "--steps", 100, *home, NEXTPICK_RANKER="false")

    ((newer, vector),) = vector_shop.items("a1-newer")[-1:]
    vector_shop.write_items(items, [(newer, vector[:5])])
    assert "lengths 5 and 48" in invoke("index", "--items", items, *home, status=2).stderr
    invoke("index", "--items", vector_shop.write_items(items, [(newer, vector)]), "--force", *home)
    with Service(*home) as service:
        for path in ("two_tower", "eges", "content"):
            assert newer in service.ids(user="u1", paths=path, k=shop.AISLE_LENGTH + 5), path
            assert newer not in service.ids(user="u2", paths=path), path
