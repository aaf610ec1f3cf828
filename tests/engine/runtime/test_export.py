import pytest

from nextpick import NextpickError
from nextpick.runtime import export
from nextpick.runtime.export import ExportShard, export_recommendations
from nextpick.schemas.requests import Query


@pytest.mark.parametrize("returns", [True, False])
def test_an_export_outlasts_a_short_outage_and_writes_nothing_in_a_long_one(
    open_site, redis_server, tmp_path, monkeypatch, returns
):
    def outage_after_listing(*arguments):
        users = list_users(*arguments)
        redis_server.kill()
        return users

    def pause(_):
        if returns and redis_server.process.poll() is not None:
            redis_server.start()
        sleep(1.0 if returns else 0.0)

    site, list_users, sleep = open_site(store=redis_server.url), export._users, export.sleep
    site.send({"user": "u1", "item": "a1-1"})
    export_recommendations(site.runtime, Query(), calm := tmp_path / "calm.csv", ExportShard())
    monkeypatch.setattr(export, "_users", outage_after_listing)
    monkeypatch.setattr(export, "sleep", pause)
    if returns:
        export_recommendations(site.runtime, Query(), tmp_path / "out.csv", ExportShard())
        assert (tmp_path / "out.csv").read_text() == calm.read_text()
    else:
        with pytest.raises(NextpickError, match="Nothing was written: store_unavailable"):
            export_recommendations(site.runtime, Query(), tmp_path / "out.csv", ExportShard())
        assert not (tmp_path / "out.csv").exists()
