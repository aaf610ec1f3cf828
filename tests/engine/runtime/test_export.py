import pytest

from nextpick import StoreUnavailableError
from nextpick.runtime import retries
from nextpick.runtime.export import export_recommendations
from nextpick.runtime.recipients import list_recipients
from nextpick.schemas.requests import Query


@pytest.mark.parametrize("store_returns", [True, False])
def test_an_export_outlasts_a_short_outage_and_writes_nothing_in_a_long_one(
    open_site, redis_server, tmp_path, monkeypatch, store_returns
):
    def pause(_):
        if store_returns and redis_server.process.poll() is not None:
            redis_server.start()
        sleep(1.0 if store_returns else 0.0)

    site = open_site(store=redis_server.url)
    sleep = retries.sleep
    site.send({"user": "u1", "item": "a1-1"})
    users = list_recipients(site.runtime)
    without_outage = tmp_path / "without_outage.csv"
    export_recommendations(site.runtime, Query(), without_outage, users)
    redis_server.kill()
    monkeypatch.setattr(retries, "sleep", pause)
    if store_returns:
        export_recommendations(site.runtime, Query(), tmp_path / "out.csv", users)
        assert (tmp_path / "out.csv").read_text() == without_outage.read_text()
    else:
        with pytest.raises(StoreUnavailableError, match="Nothing was written: store_unavailable"):
            export_recommendations(site.runtime, Query(), tmp_path / "out.csv", users)
        assert not (tmp_path / "out.csv").exists()
