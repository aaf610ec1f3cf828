"""The yardstick: FastAPI routes that do nothing."""

from fastapi import FastAPI

app = FastAPI()


@app.get("/recommend")
@app.get("/readyz")
async def empty() -> dict[str, str]:
    return {}
