import pytest


@pytest.mark.parametrize(
    ("ids", "pair"),
    [
        (["17850.0", "1.5", "17850"], "'17850.0' and '17850'"),
        (["17", "\uff11\uff17"], "'17' and '\uff11\uff17'"),
        (["caf\xe9", "cafe\u0301"], r"'caf\xe9' and 'cafe\u0301'"),
    ],
)
def test_an_id_in_two_forms_stays_two_and_is_pointed_out(read, ids, pair):
    result = read("user,item\n" + "".join(f"{id_},a\n" for id_ in ids))
    assert list(result.dataset.users.ids) == ids
    assert f"{pair} count as two users" in result.warnings


@pytest.mark.parametrize("spelling", ["ACME HOME", "Acme Home.", "Acme\xa0Home"])
def test_a_label_in_two_spellings_is_pointed_out(read, write, spelling):
    result = read("user,item\nu,1\n", items=write(f"id,brand\n1,Acme Home\n2,{spelling}\n"))
    assert result.dataset.items.values("brand") == ["Acme Home", spelling]
    assert f"'Acme Home' and {spelling!r} count as two values of 'brand'" in result.warnings


def test_ids_in_another_case_and_labels_with_other_signs_are_no_near_duplicates(read, write):
    assert read("user,item\nu,a\nU,A\n", items=write("id,grade\na,A+\nA,A-\n")).warnings == ""
