"""Exploration as a site meets it: over HTTP, with the default settings."""

import pytest

from tests.support.processes import Service, wait_until

USERS = [f"visitor{number}" for number in range(400)]
"""Who gets a trial depends on a hash of the user and the time. Of so many, some always do."""


@pytest.fixture(scope="module")
def service(trained, tmp_path_factory):
    flags = ("--home", tmp_path_factory.mktemp("home"), "--registry", trained[0])
    with Service(*flags, explores=True) as running:
        items = [
            {"id": "fresh", "attributes": {"aisle": "aisle1"}},
            {"id": "secret", "attributes": {"aisle": "aisle1"}, "hidden": True},
        ]
        running.http.put("/items", json=items).raise_for_status()
        wait_until(lambda: any("fresh" in running.ids(user=user) for user in USERS))
        yield running


def test_an_item_without_events_is_shown_to_a_few_users_and_a_hidden_one_to_none(service):
    items = [item for user in USERS for item in service.recommend(user=user)["items"]]
    paths = [item["paths"] for item in items if item["id"] == "fresh"]
    assert 0 < len(paths) < len(USERS) / 4
    assert paths == [["explore"]] * len(paths)
    assert "secret" not in {item["id"] for item in items}


def test_a_trial_obeys_the_request_s_filter(service):
    def shown_in(aisle):
        filter_ = f'{{"aisle": "{aisle}"}}'
        return {item for user in USERS for item in service.ids(user=user, filter=filter_)}

    assert "fresh" not in shown_in("aisle2")
    assert shown_in("aisle1") & {"fresh", "secret"} == {"fresh"}
