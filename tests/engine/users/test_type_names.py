import pytest

from nextpick.users.type_names import infer_meaning

NAMES = {
    "return": "refund REFUNDED Order_Refunded orders/cancelled refunds/create partially_refunded",
    "dislike": "dislike thumbs-down notInterested downvote product_disliked",
    "removal": "remove_from_cart RemoveFromWishlist Product_Removed cart_remove unlike unfavorited",
    "purchase": "purchase buy Order_Completed placed_order transaction",
    "rating": "rate rating Product_Reviewed",
    "like": "like thumbs_up favourite",
    "skip": "skip track_skipped",
    "impression": "impression view_item_list Product_List_Viewed",
    None: "view click add_to_cart return_visit view_refund_policy cancel_dialog_shown play 3 -",
}


@pytest.mark.parametrize("meaning", NAMES)
def test_a_name_has_its_usual_meaning_and_a_longer_one_has_none(meaning):
    names = NAMES[meaning].split()
    assert {name: infer_meaning(name) for name in names} == dict.fromkeys(names, meaning)
