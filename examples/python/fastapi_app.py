"""A FastAPI service whose workers share their limits and breakers.

PRICES_URL=http://127.0.0.1:9000/ uvicorn --workers 4 fastapi_app:app
"""

import os
from pathlib import Path

import fastapi
import httpx

import resilience
import resilience.starlette

rules = Path(__file__).with_name("rules.toml")
engine = resilience.Engine(rules, shared=os.environ.get("SEGMENT", "shop"))
client = httpx.AsyncClient()
app = fastapi.FastAPI()
resilience.starlette.protect(app, engine, exempt=["/metrics"])


@engine.guard("prices").protect(fallback=lambda cause: "unknown", retry_on=httpx.ConnectError)
async def fetch_price() -> str:
    response = await client.get(os.environ["PRICES_URL"])
    return response.raise_for_status().text


@app.get("/price")
async def price() -> dict[str, str]:
    return {"price": await fetch_price()}


@app.get("/metrics")
def metrics() -> fastapi.Response:
    return fastapi.Response(engine.prometheus(), media_type=resilience.PROMETHEUS_CONTENT_TYPE)
