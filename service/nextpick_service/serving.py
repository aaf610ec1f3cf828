"""From a request for a list to the bytes of its answer."""

from typing import Any

from nextpick.answering.answers import Recommendation, as_json
from nextpick.answering.steps import Steps
from nextpick_service.watching.logs import request_id


async def served(state: dict[str, Any], steps: Steps[Recommendation], size: int = 1) -> bytes:
    """`state` is the request's. The answer stays in it for the log."""
    answer = state["answer"] = await state["convoy"].join(steps, size)
    answer.request_id = request_id.get()
    return as_json(answer)
