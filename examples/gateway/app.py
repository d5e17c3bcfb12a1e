"""A gateway that sells requests and tokens a minute, in front of a language model's API.

API_KEYS='{"secret": "ann"}' UPSTREAM_URL=http://127.0.0.1:9000 uvicorn --workers 4 app:app
resilience agent --shared gateway --redis redis://127.0.0.1:6379

Without the agent, keys' allowances take the first minute to fill.
"""

import json
import os
from pathlib import Path
from typing import Annotated

import fastapi
import httpx
import pydantic
from starlette.requests import HTTPConnection

import resilience
import resilience.httpx
import resilience.starlette

CHARACTERS_IN_A_TOKEN = 4

# Limits go by a key's name, so that the secret reaches neither statistics nor Redis.
KEY_NAMES: dict[str, str] = json.loads(os.environ["API_KEYS"])

rules = Path(__file__).with_name("rules.toml")
engine = resilience.Engine(rules, shared=os.environ.get("RESILIENCE_SHARED", "gateway"))
tokens = engine.guard("tokens")
upstream = resilience.httpx.protect(
    httpx.AsyncClient(base_url=os.environ["UPSTREAM_URL"], timeout=None),
    engine,
    resource=lambda _: "upstream",
)


def key_name(request: HTTPConnection) -> str:
    """Callers with no valid key share one allowance."""
    return KEY_NAMES.get(request.headers.get("Authorization", "").removeprefix("Bearer "), "?")


def customer(request: fastapi.Request) -> str:
    if (name := key_name(request)) == "?":
        raise fastapi.HTTPException(401, headers={"WWW-Authenticate": "Bearer"})
    return name


class Prompt(pydantic.BaseModel):
    prompt: str
    max_tokens: int = pydantic.Field(default=256, ge=1, le=4096)


app = fastapi.FastAPI()
resilience.starlette.protect(app, engine, key=key_name, quota_headers="ietf", exempt=["/health"])


@app.post("/v1/completions")
async def complete(
    body: Prompt, name: Annotated[str, fastapi.Depends(customer)]
) -> fastapi.Response:
    most = len(body.prompt) // CHARACTERS_IN_A_TOKEN + body.max_tokens
    # The middleware answers a refusal here as it does its own.
    async with tokens.enter(key=name, cost=most) as permit:
        used = 0
        try:
            answer = await upstream.post("/v1/completions", json=body.model_dump())
            used = answer.raise_for_status().json()["usage"]["total_tokens"]
        except httpx.HTTPError as error:
            raise fastapi.HTTPException(502) from error
        finally:
            permit.charge(used)
    return fastapi.Response(answer.content, media_type="application/json")


@app.get("/v1/usage")
async def usage(name: Annotated[str, fastapi.Depends(customer)]) -> dict[str, float]:
    quota = tokens.quota(key=name)
    return {} if quota is None else quota._asdict()


@app.get("/health")
async def health() -> None:
    pass
