import fastapi
from calls import engine, fetch, fetch_async, protected
from fastapi.responses import PlainTextResponse

from resilience.asgi import Middleware

app = fastapi.FastAPI(default_response_class=PlainTextResponse)
app.add_middleware(Middleware, engine=engine)
calls, async_calls = protected(fetch), protected(fetch_async)


@app.get("/def/{name}")
def call(name: str):
    return calls[name](f"/{name}")


@app.get("/async/{name}")
async def call_async(name: str):
    return await async_calls[name](f"/{name}")
