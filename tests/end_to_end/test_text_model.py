from tests.support import shop, text_shop
from tests.support.processes import Service, nextpick, wait_until


def test_the_service_places_an_item_by_the_meaning_of_its_title(tmp_path):
    home = ("--home", tmp_path / "home")
    files = text_shop.write_events(tmp_path), "--items", text_shop.write_items(tmp_path)
    model = ("--text-model", text_shop.write_model(tmp_path / "model"))
    nextpick("train", *files, *model, "--steps", 100, *home, NEXTPICK_RANKER="false")

    with Service(*home) as service:
        item = {"id": "fresh", "attributes": {"title": text_shop.word(1, 50)}}
        assert service.http.put("/items", json=[item]).is_success
        near = {"user": "u1", "k": shop.AISLE_LENGTH + 5}
        wait_until(lambda: "fresh" in service.ids(paths="content", **near), service.process)
        for path in ("two_tower", "eges", "content"):
            assert "fresh" in service.ids(paths=path, **near), path
            assert "fresh" not in service.ids(user="u2", paths=path), path
        wait_until(lambda: service.metric("nextpick_waiting_texts") == 0, service.process)
        shown = service.http.get("/console/api/item", params={"item": "fresh"})
        assert shown.is_success
        assert "$text" not in shown.text
