import tomllib

import pytest

from nextpick.config.settings import Settings
from nextpick_training.ingest.dataset import read_dataset
from nextpick_training.ingest.sources import choose_input_sources


@pytest.mark.parametrize(
    ("column", "cells", "config"),
    [
        ("value", "0.5 2 5", {"value": "rating", "threshold": 2.5}),
        ("rating", "1 " * 60 + "3 5", {"value": "rating", "threshold": 2.5}),
        ("rating", "1 3 5", None),
        ("Quantity", "1 5 -2", None),
        ("amount", "9.99 20", None),
        ("event", "view refund", None),
        ("value", "1 1", None),
        ("event", "view buy", None),
    ],
)
def test_the_suggested_config_settles_the_warning(write, capsys, column, cells, config):
    path = write(f"user,item,{column}\n" + "".join(f"u,i,{cell}\n" for cell in cells.split()))
    sources = choose_input_sources([path], Settings())
    read_dataset(sources, Settings())
    suggested = tomllib.loads(capsys.readouterr().err.partition("the config says:")[2])
    assert suggested.get("events") == config
    read_dataset(sources, Settings(**suggested))
    assert capsys.readouterr().err == ""
