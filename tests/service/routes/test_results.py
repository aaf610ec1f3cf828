import pytest

import nextpick
from nextpick.registry.registry import Registry
from tests.support.load import publish_copy
from tests.support.processes import Service, wait_until

pytestmark = pytest.mark.slow

CONFIG = """
scenarios.home = { k = 3 }
[experiments.worth]
scenarios = ["home"]
variants = { control = { paths = ["popular"] }, personal = {} }
"""
ANY_WORKER = {"Connection": "close"}


@pytest.fixture
def config(home):
    (home / "config.toml").write_text(CONFIG)
    return home / "config.toml"


def test_workers_agree_on_variants_and_add_up_what_they_earn(home, config, store_url):
    def get(route, **parameters):
        return service.http.get(route, params=parameters, headers=ANY_WORKER)

    def experiment_totals():
        variants = get("/experiments").json()["experiments"][0]["variants"]
        keys = ("users", "lists", "clicks", "value")
        return [sum(variant[key] for variant in variants) for key in keys]

    with Service(
        "--home", home, "--config", config, "--store", store_url, "--workers", 2
    ) as service:
        wait_until(lambda: service.metric("nextpick_workers") == 2)
        replies = [get("/recommend", user=f"u{n % 10}", scenario="home") for n in range(40)]
        answers = [reply.json() for reply in replies]
        assert [a["request_id"] for a in answers] == [r.headers["X-Request-ID"] for r in replies]
        with nextpick.load(home, config=config, store=store_url) as model:
            for answer in answers:
                assert model.recommend(answer["user"], scenario="home").variant == answer["variant"]
        assert "variant" not in get("/recommend", user="u1", track=False).json()

        # An order is attributed only once, so both workers must have logged their lists by then.
        wait_until(lambda: service.metric("nextpick_impressions_total", outcome="logged") == 40)
        order = {"user": "u0", "item": answers[0]["items"][1]["id"], "type": "buy", "value": 12}
        service.http.post("/events", json=order | {"request_id": answers[0]["request_id"]})
        wait_until(lambda: get("/results").json()["total"]["conversions"])
        assert get("/results").json()["total"]["click_rate"] == 1 / 120
        wait_until(lambda: all(experiment_totals()))
        assert experiment_totals() == [10, 40, 1, 12]

        first, *others = get("/impressions", user="u0").json()["impressions"]
        assert (first["experiment"], first["variant"]) == ("worth", answers[0]["variant"])
        assert ([i["converted"] for i in first["items"]], len(others)) == ([False, True, False], 3)
        service.http.delete("/users", params={"user": "u0"})
        assert get("/impressions", user="u0").json() == {"impressions": []}


def test_versions_are_promoted_and_rolled_back_once(home):
    registry = Registry(str(home / "models"))
    old = registry.live_version()
    new = publish_copy(registry)
    with Service("--home", home) as service:
        promoted = service.http.post("/models/promote", json={"version": new}).json()
        assert (promoted["live"], promoted["previous"]) == (new, old)
        wait_until(lambda: service.recommend()["model"] == new)
        rollbacks = [service.http.post("/models/rollback", json={"from": new}) for _ in range(2)]
        assert [response.status_code for response in rollbacks] == [200, 409]
        assert service.http.post("/models/promote", json={"version": "none"}).status_code == 409
    assert registry.live_version() == old
