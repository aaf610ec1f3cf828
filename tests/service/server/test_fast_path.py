from hypothesis import given
from hypothesis import strategies as st
from starlette.datastructures import QueryParams

from nextpick.schemas.requests import Query
from nextpick_service.server.fast_path import parse_query_string

PIECES = ["user", "recent", "%75ser", "=", "&", "+", "%", "%26", "%C3%A9", "%FF", "é", ";", "a"]


@given(st.lists(st.sampled_from(PIECES), max_size=16))
def test_a_query_string_is_read_as_the_framework_reads_it(pieces):
    text = "".join(pieces).encode()
    given = QueryParams(text)
    expected = {name: given.getlist(name) if name == "recent" else given[name] for name in given}
    assert parse_query_string(Query, text) == expected
