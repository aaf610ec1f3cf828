import pytest

from nextpick.config.settings import Settings
from nextpick.data.dataset import PUBLISHED
from nextpick.data.events import DAY
from nextpick_training.ingest.dataset import read_attribute_table
from nextpick_training.ingest.sources import choose_source

NEW_YEAR_2024 = 19_723 * DAY


def read_items(path, kinds=None):
    source = choose_source(path, Settings())
    return read_attribute_table(source, "item", Settings(), kinds=kinds or {})


@pytest.mark.parametrize("name", ["published", "Publication Date", "createdAt"])
def test_a_usual_column_gives_the_times_and_stays_an_attribute(write, name):
    path = write(f"item,{name}\na,2024-01-01\nb,\nc,2024-01-02T00:00:00Z\nd,soon\n")
    table = read_items(path, kinds={PUBLISHED: "number"})
    assert table.values(PUBLISHED) == [NEW_YEAR_2024, None, NEW_YEAR_2024 + DAY, None]
    assert table.values(name)[0] == "2024-01-01"


@pytest.mark.parametrize("values", [("true", "false"), ("0", "1"), ("1999", "2004"), ("", "")])
def test_a_column_that_holds_no_times_is_passed_over(write, capsys, values):
    rows = [f"i{number},{value},1704067200" for number, value in enumerate(values)]
    table = read_items(write("\n".join(["item,published,created_at", *rows])))
    assert table.values(PUBLISHED) == [NEW_YEAR_2024] * 2
    assert not capsys.readouterr().err
