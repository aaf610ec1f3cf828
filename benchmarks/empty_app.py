"""A FastAPI app whose routes do nothing. speed.py gives the service's rate as a share of its."""

from fastapi import FastAPI

app = FastAPI()


@app.get("/recommend")
@app.get("/readyz")
async def empty() -> dict[str, str]:
    """Answer with an empty object."""
    return {}
