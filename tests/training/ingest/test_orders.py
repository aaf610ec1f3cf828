import pytest

from nextpick.config.rules import SiteRules
from nextpick.data.events import NO_ORDER, now_micros
from nextpick.errors import InputError
from nextpick.storage.base import Event
from nextpick.users.event_meanings import EventMeanings
from nextpick.users.identity import IdentityLog
from nextpick_training.pipeline.join import join_events

ROWS = "\nu,a,A7\nu,b,\nu,c,B9\nu,d,A7\n"


def orders_in(result):
    return result.dataset.events.extras["orders"].tolist()


@pytest.mark.parametrize("name", ["InvoiceNo", "order_id", "basket_id", "Transaction ID"])
def test_an_order_s_usual_names_are_recognised(read, name):
    result = read(f"user,item,{name}{ROWS}")
    assert result.summary["columns"]["order"] == name
    assert orders_in(result) == [0, NO_ORDER, 1, 0]


def test_another_name_needs_the_flag(read):
    assert "orders" not in read(f"user,item,bill{ROWS}").dataset.events.extras
    assert orders_in(read(f"user,item,bill{ROWS}", order_col="bill")) == [0, NO_ORDER, 1, 0]
    with pytest.raises(InputError, match=r"no column 'slip'.*--order-col"):
        read(f"user,item,bill{ROWS}", order_col="slip")


def test_the_column_may_stand_in_for_missing_users_too(read):
    result = read("user,item,InvoiceNo\n,a,1\nu,b,2\n", session_col="InvoiceNo")
    assert result.pairs == [("session:1", "a"), ("u", "b")]
    assert orders_in(result) == [0, 1]


def test_two_likely_columns_are_no_error(read):
    result = read("user,item,order_id,order_number\nu,a,1,#1\n")
    assert result.summary["columns"]["order"] == "order_id"


def test_orders_survive_a_join_with_live_events(read):
    data = read(f"user,item,order_id{ROWS}").dataset
    now = now_micros()
    live = [("u", [Event(user="u", id="1", item="e", time=now, type=None, value=None)])]
    meanings = EventMeanings.from_rules(SiteRules())
    joined = join_events(data, None, IdentityLog(), {}, live, meanings, now)
    assert joined.events.extras["orders"].tolist() == [0, NO_ORDER, 1, 0, NO_ORDER]


def test_cancelled_orders_are_known_in_other_languages_and_the_kept_statuses_are_shown(read):
    statuses = ["Storniert", "Rückerstattet", "Annulée", "Cancelado", "Fertig", "Peruttu"]
    rows = "".join(f"u{n},i{n},o{n},{status}\n" for n, status in enumerate(statuses))
    result = read(f"user,item,order_id,order_status\n{rows}")
    assert result.pairs == [("u4", "i4"), ("u5", "i5")]
    assert (
        "Orders are kept if their status is one of 'Fertig', 'Peruttu'." in result.summary["notes"]
    )
