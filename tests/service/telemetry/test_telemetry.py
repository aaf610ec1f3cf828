import re
import subprocess
from types import SimpleNamespace

import pytest

from nextpick_service.telemetry import logs
from tests.deployment.definitions import ROOT
from tests.support import shop
from tests.support.processes import Service, wait_until
from tests.support.programs import require_program

RULES = ROOT / "deploy" / "prometheus"
ANY_WORKER = {"Connection": "close"}


@pytest.fixture(scope="module")
def service(trained, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    (home / "config.toml").write_text("[scenarios.picks]\nfallbacks = [['a1-1']]")
    flags = "--registry", trained[0], "--home", home, "--config", home / "config.toml"
    with Service(*flags, "--workers", 2, NEXTPICK_LOGGED_REQUESTS_PER_SECOND="1000") as running:
        wait_until(lambda: running.metric("nextpick_workers") == 2)
        yield running


def promtool(*arguments, text=None):
    program = require_program("promtool", "sudo apt-get install prometheus (macOS: brew)")
    done = subprocess.run(
        [program, *arguments], cwd=RULES, input=text, text=True, capture_output=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_metrics_add_up_over_all_workers(service):
    queries = [{"user": f"u{n}"} for n in range(30)] + [{"user": "nobody", "scenario": "picks"}] * 5
    queries += [{"recent": ["a1-1", "nothing", "nor this"]}]
    answers = [service.http.get("/recommend", params=q, headers=ANY_WORKER).json() for q in queries]
    service.http.post("/events", json=[{"user": "w", "item": "unheard of", "id": 1}] * 3)
    service.http.get("/no/such/route")

    def total(name, **labels):
        return service.metric(f"nextpick_{name}_total", **labels)

    # A worker counts a request after it has sent the response.
    wait_until(lambda: total("requests", route="other", status="404") == 1)
    wait_until(lambda: service.metric("nextpick_request_seconds_count", route="/recommend") >= 36)
    assert total("requests", route="/recommend", status="200") == 36
    assert service.metric("nextpick_request_seconds_count", route="/recommend") == 36
    assert (total("answers", personalized="true"), total("answers", personalized="false")) == (
        31,
        5,
    )
    assert (total("unknown_users"), total("fallbacks", fallback="listed")) == (5, 5)
    assert total("pipeline_requests", pipeline="ordinary") == 31
    assert total("unknown_items", source="request") == 2
    assert total("unknown_items", source="event") == total("events", outcome="accepted") == 1
    assert total("events", outcome="duplicate") == 2
    paths = [item["paths"] for answer in answers for item in answer["items"]]
    assert total("served_items") == len(paths)
    assert total("path_items", path="sasrec") == sum("sasrec" in names for names in paths) > 0
    for stage in ("queue", "store", "sasrec", "ordering", "rules", "write"):
        assert service.metric("nextpick_stage_seconds_sum", stage=stage) > 0
    assert service.metric("nextpick_model_age_seconds") > 0
    assert total("store_errors") == total("degraded_answers") == 0
    promtool("check", "metrics", text=service.http.get("/metrics").text)


def test_the_log_is_json_and_has_each_request_s_id_but_not_its_user(service):
    user = "someone@example.com"
    caller = {"X-Request-ID": 'page "7"'}
    listed = service.http.get("/similar", params={"user": user, "item": "a1-1"}, headers=caller)
    refused = service.http.post("/users/merge", json={"from": user})
    assert listed.json()["request_id"] == listed.headers["X-Request-ID"]
    wait_until(
        lambda: all(r.headers["X-Request-ID"] in service.output() for r in (listed, refused))
    )
    lines = {line.get("request_id"): line for line in service.logged()}
    first, second = (lines[reply.headers["X-Request-ID"]] for reply in (listed, refused))
    assert (first["route"], first["status"], second["status"]) == ("/similar", 200, 422)
    assert (first["caller_request_id"], first["model"]) == ('page "7"', listed.json()["model"])
    assert "someone" not in service.output()


def test_each_status_may_log_so_many_requests_a_second(monkeypatch, caplog):
    log = logs.RequestLog(2)
    scope = {"method": "GET", "state": {}, "headers": []}
    caplog.set_level("INFO", logs.request_logger.name)
    for now, status in [(1.0, 200), (1.1, 200), (1.2, 200), (1.3, 503), (2.0, 200)]:
        monkeypatch.setattr(logs, "time", SimpleNamespace(monotonic=lambda now=now: now))
        log.add(scope, "/recommend", status, 0.001)
    assert [record.fields["status"] for record in caplog.records] == [200, 200, 503, 200]


def test_no_origin_is_allowed_until_listed(service):
    response = service.http.get("/recommend", headers={"Origin": "https://shop.example.com"})
    assert not any(name.startswith("access-control") for name in response.headers)


def test_models_lists_the_versions_with_their_scores(service, trained):
    models = service.http.get("/models").json()
    (version,) = models["versions"]
    assert models["live"] == models["serving"] == version["version"] == trained[1]["version"]
    assert version["metrics"]["ndcg@10"] > 0.5
    assert version["data"]["events"] == len(shop.events())


def test_the_alert_rules_fire_as_their_tests_say_and_name_real_metrics(service):
    promtool("check", "rules", "alerts.yml")
    promtool("test", "rules", "alerts.test.yml")
    service.http.post("/events", json={"user": "w", "item": "a1-1", "id": 1})
    service.recommend(user="u1")
    exposed = service.http.get("/metrics").text
    for name in set(re.findall(r"nextpick_\w+", (RULES / "alerts.yml").read_text())):
        assert re.search(rf"^{name}\b", exposed, re.MULTILINE), name
