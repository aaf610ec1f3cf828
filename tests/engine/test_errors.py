import pickle

import pytest

from nextpick.errors import InputError, ParameterError
from nextpick.storage.base import PartialWriteError
from nextpick.storage.redis.connection import SlotMovingError
from nextpick.storage.redis.node import Address
from nextpick.storage.redis.replicas import UnconfirmedWriteError


@pytest.mark.parametrize(
    "error",
    [
        InputError("The file is empty."),
        ParameterError("k", "It is too large.", "query"),
        SlotMovingError(),
        UnconfirmedWriteError(Address("localhost", 6379)),
        PartialWriteError([], {"u": SlotMovingError()}),
    ],
    ids=lambda error: type(error).__name__,
)
def test_an_error_reaches_another_process_whole(error):
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), repr(vars(copy))) == (type(error), str(error), repr(vars(error)))
