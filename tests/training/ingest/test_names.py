"""Whatever a user calls a file, a column or a format is only ever a name."""

import json

import pytest

from nextpick.errors import InputError

EVENTS = "user,item\na,1\n"
NAMES = ["{who}", "[]x", "[{0}]", "a\\", "a;b", "*?", "$c0", "rowid", "x'); DROP TABLE t1; --"]


@pytest.mark.parametrize("name", NAMES)
def test_any_name_serves_for_folders_files_and_columns(read, write, name):
    result = read(
        write(f"{name},item\na,1\n", f"{name}/{name}"),
        json.dumps({name: "b", "item": 2}),
        users=write(f"{name},age\na,30\n", f"{name}/{name}.users"),
        items=write(f"{name},id\nred,1\n", f"{name}/{name}.items"),
        user_col=name,
    )
    assert result.pairs == [("a", "1"), ("b", "2")]
    assert result.dataset.users.values("age") == [30, None]
    assert result.dataset.items.values(name) == ["red", None]


def test_a_time_format_is_only_a_format(read):
    rest = "'); DROP TABLE t1; -- {0}\\*"
    result = read(f"user,item,time\nu,a,05.01.24{rest}\n", time_format=f"%d.%m.%y{rest}")
    assert result.times == ["2024-01-05T00:00:00Z"]


@pytest.mark.parametrize("encoding", ["x'); DROP TABLE t1; --", "{0}\\*", "rot13", "a\0"])
def test_what_is_no_encoding_is_refused(read, encoding):
    with pytest.raises(InputError, match="no text encoding called"):
        read(EVENTS, encoding=encoding)


def test_a_path_that_the_system_refuses_is_bad_input(read, tmp_path):
    loop = tmp_path / "loop"
    loop.symlink_to(loop)
    for path in (loop, tmp_path / ("x" * 300)):
        with pytest.raises(InputError, match=r"Cannot read.*Check the path"):
            read(path)
