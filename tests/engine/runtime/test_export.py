import pytest

from nextpick import NextpickError
from nextpick.runtime import export
from nextpick.runtime.export import ExportShard, export_recommendations
from nextpick.schemas.requests import Query


@pytest.mark.parametrize("store_returns", [True, False])
def test_an_export_outlasts_a_short_outage_and_writes_nothing_in_a_long_one(
    open_site, redis_server, tmp_path, monkeypatch, store_returns
):
    def outage_after_listing(*arguments):
        users = list_users(*arguments)
        redis_server.kill()
        return users

    def pause(_):
        if store_returns and redis_server.process.poll() is not None:
            redis_server.start()
        sleep(1.0 if store_returns else 0.0)

    site = open_site(store=redis_server.url)
    list_users = export._list_users
    sleep = export.sleep
    site.send({"user": "u1", "item": "a1-1"})
    without_outage = tmp_path / "without_outage.csv"
    export_recommendations(site.runtime, Query(), without_outage, ExportShard())
    monkeypatch.setattr(export, "_list_users", outage_after_listing)
    monkeypatch.setattr(export, "sleep", pause)
    if store_returns:
        export_recommendations(site.runtime, Query(), tmp_path / "out.csv", ExportShard())
        assert (tmp_path / "out.csv").read_text() == without_outage.read_text()
    else:
        with pytest.raises(NextpickError, match="Nothing was written: store_unavailable"):
            export_recommendations(site.runtime, Query(), tmp_path / "out.csv", ExportShard())
        assert not (tmp_path / "out.csv").exists()
