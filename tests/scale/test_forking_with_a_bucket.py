"""A model that is loaded from a bucket before a fork."""

import nextpick
from tests.engine.api.test_forking import forked, publish_copy, questions_for
from tests.support.processes import wait_until


def test_a_child_fetches_a_new_version_from_the_bucket(shop_bucket, open_site, tmp_path):
    with (
        nextpick.load(tmp_path / "reader", registry=shop_bucket) as model,
        forked(**questions_for(model)) as ask,
    ):
        model.close()
        assert ask("items")
        newer = publish_copy(open_site(home=tmp_path / "writer", registry=shop_bucket))
        wait_until(lambda: ask("version") == newer)
