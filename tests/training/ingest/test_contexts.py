"""How `--context-col` reads columns, and what `inspect` says of them."""

import pytest

from nextpick.errors import InputError
from nextpick.settings_loader import load_settings
from tests.support.commands import invoke, invoke_json


def contexts_of(result):
    log = result.dataset.events
    return [dict(log.event_context(event)) for event in range(len(log))]


def test_contexts_follow_their_rows_through_several_files(read):
    first = "user,item,Country,device\na,1,DE,phone\n,1,IT,tv\nb,1, de ,\na,2,,\n"
    second = "country,user,item\nFR,a,3\n"
    result = read(first, second, "user,item\nb,4\n", context_col=["Country", "device"])
    assert list(zip(result.pairs, contexts_of(result), strict=True)) == [
        (("a", "1"), {"country": "de", "device": "phone"}),
        (("a", "2"), {}),
        (("a", "3"), {"country": "fr"}),
        (("b", "1"), {"country": "de"}),
        (("b", "4"), {}),
    ]
    assert result.summary["columns"]["context.country"] == "Country"


def test_a_code_is_the_same_in_every_format(read, write_parquet):
    files = [
        "user,item,os\na,1,3\na,2,3.0\n",
        '{"user": "a", "item": 1, "os": 3}\n{"user": "a", "item": 1, "os": 3.0}\n',
        write_parquet("SELECT 'a' AS user, 1 AS item, 3 AS os"),
        write_parquet("SELECT 'a' AS user, 1 AS item, 3::DOUBLE AS os"),
    ]
    assert contexts_of(read(*files, context_col=["os"])) == [{"os": "3"}] * 6


def test_a_context_column_takes_no_role_by_its_name(read):
    result = read("user,item,type\na,1,phone\n", context_col=["type"])
    assert contexts_of(result) == [{"type": "phone"}]
    assert not result.summary["types"]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["land"], "no column 'land'.*'country'.*--context-col"),
        (["user"], "is the user column"),
        (["item"], "is the item column"),
    ],
)
def test_a_wrong_column_is_refused(read, names, message):
    with pytest.raises(InputError, match=message):
        read("user,item,country\na,1,de\n", context_col=names)


def test_at_most_eight_columns_may_be_named():
    assert len(load_settings(context_col=list("abcdefghH")).context_col) == 8
    with pytest.raises(InputError, match="context_col: name at most 8 columns"):
        load_settings(context_col=list("abcdefghi"))


@pytest.mark.parametrize("name", ["geo:country", "x" * 101])
def test_a_name_that_no_request_could_send_is_refused(name):
    with pytest.raises(InputError, match="rename the column"):
        load_settings(context_col=[name])


def test_an_event_is_kept_without_a_value_that_no_request_could_send(read):
    values = [f'"{"x" * 100}"', f'"{"x" * 101}"', '["x"]']
    lines = [f'{{"user": "a", "item": 1, "page": {value}}}\n' for value in values]
    result = read("".join(lines), context_col=["page"])
    assert contexts_of(result) == [{"page": "x" * 100}, {}, {}]
    assert "'page' has lists, objects or values of over 100 characters" in result.warnings


def test_only_the_commonest_of_very_many_values_are_read(read):
    rows = [f"u{n},1,/page/{n}\n" for n in range(2000)] + [f"u{n},1,home\n" for n in range(10)]
    result = read("user,item,url\n" + "".join(rows), context_col=["url"])
    assert len(result.dataset.events) == 2010
    assert len(result.dataset.events.contexts) == 500
    assert result.summary["contexts"] == {"url": {"home": 10}}
    assert "2,001 different values" in result.warnings


def test_inspect_lists_the_values_with_enough_users_however_the_columns_are_named(write):
    rows = [f"u{n},1,{'DE' if n < 12 else 'Tuvalu'},z{n}\n" for n in range(16)]
    events = write("user,item,Country,zip\n" + "".join(rows))
    flags = ("--context-col", "Country", "--context-col", "zip")
    config = write('context_col = ["Country", "zip"]')
    for summary in (
        invoke_json("inspect", events, *flags),
        invoke_json("inspect", events, "--config", config),
        invoke_json("inspect", events, NEXTPICK_CONTEXT_COL="Country, zip"),
    ):
        assert summary["contexts"] == {"country": {"de": 12}, "zip": {}}
    text = invoke("inspect", events, *flags).stdout
    assert "de  12   75.0%" in text
    assert "a value needs at least 10 users" in text
