"""A FastAPI service in which pipelines overlap on one Runtime.

Serve it with `uvicorn --app-dir examples service:app`. A client that sends a request again under
the same key gets the recorded answer, and a restart finishes the requests that were cut off.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI, HTTPException, Request

from tailrace import RunRefused, Runtime, node


@node
async def look_up(item: str) -> int:
    await asyncio.sleep(0.05)  # This runs on the server's own loop, so its clients work here.
    return len(item)


@node
def add_up(prices: list[int]) -> int:
    return sum(prices)


quote = (look_up.each(limit=4) >> add_up).named("quote")


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, Runtime]]:
    async with Runtime() as runtime:
        await asyncio.to_thread(runtime.recover, quote)
        yield {"runtime": runtime}


app = FastAPI(lifespan=lifespan)


@app.put("/quotes/{key}")
async def put_quote(key: str, items: list[str], request: Request) -> dict[str, int]:
    try:
        result = await request.state.runtime.arun(quote, items, run_id=f"quote-{key}")
    except RunRefused as refusal:
        raise HTTPException(409, str(refusal)) from None
    return {"total": result.value}
