from tests.lasting.surface import offered, promised, shapes


def test_nothing_that_programs_rely_on_is_gone_and_all_that_is_new_is_recorded():
    now = offered()
    assert sorted(promised() - now) == [], "These are promised for good. Bring them back."
    assert sorted(now - promised()) == [], "Record these: python -m tests.lasting.surface"


def test_a_field_that_goes_narrows_or_becomes_required_counts_as_gone():
    def lines(**schema):
        return set(shapes("body", schema, {}, sent=True))

    text, either = {"type": "string"}, {"anyOf": [{"type": "string"}, {"type": "integer"}]}
    before = lines(properties={"a": either})
    assert before < lines(properties={"a": either, "b": text})
    assert before - lines(properties={"b": either})
    assert before - lines(properties={"a": text})
    assert before - lines(properties={"a": either, "b": text}, required=["b"])
