import tomllib

import pytest

from nextpick_training.ingest.roles.non_products import is_charge_name
from tests.support.processes import nextpick

CHARGES = "Shipping;Overnight freight;Express Delivery;PayPal fee;10% discount;Manual;Sales Tax"
PRODUCTS = "Baby carriage;Coffee;Camera manual;Shipping box;Phone charger;Gift card;Free;1234"


def test_charges_are_told_from_products_by_their_names():
    assert all(map(is_charge_name, CHARGES.split(";")))
    assert not any(map(is_charge_name, PRODUCTS.split(";")))


@pytest.mark.slow
def test_inspect_gives_the_config_that_ignores_them(write):
    events = write(
        "order_id,user,sku,description\n1,u,X1,Courier fee\n1,u,X2,\n1,u,SHIPPING,\n1,u,X3,Mug\n"
        "2,u,X3,Mug\n3,u,X3,adjustment\n"
    )
    items = write("sku,title\nX2,Loyalty discount\nX3,Mug\n")
    config = write('[catalogue]\nignore = ["old"]\n', "site.toml")
    arguments = ("inspect", events, "--items", items, "--config", config)
    _, advice = nextpick(*arguments).stdout.split("config file:\n")
    assert tomllib.loads(advice)["catalogue"]["ignore"] == ["old", "X1", "X2", "SHIPPING"]
    config.write_text(advice)
    assert "no products" not in nextpick(*arguments).stdout
