"""A crowd of simulated browsers, speaking Gradio's protocol to a server on loopback."""

import asyncio
import json
import re
import secrets
import time
from concurrent.futures import ThreadPoolExecutor

import httpx


async def call(client, event, data):
    """One event as a browser sends it. Returns the times of its first and last data, and the last."""
    session, started, first = secrets.token_hex(6), time.perf_counter(), None
    (
        await client.post(
            "gradio_api/queue/join", json={"data": data, "fn_index": event["id"], "session_hash": session}
        )
    ).raise_for_status()
    async with client.stream("GET", f"gradio_api/queue/data?session_hash={session}") as response:
        async for row in response.aiter_lines():
            message = json.loads(row[5:]) if row.startswith("data:") else {}
            if message.get("msg") in ("process_generating", "process_completed"):
                assert message["success"], message
                first = first or time.perf_counter() - started
                if message["msg"] == "process_completed":
                    return first, time.perf_counter() - started, message["output"]["data"]
    raise ConnectionError("the stream ended early")


async def _crowd(server, visitors, through="page", together=True, watched=None):
    limits = httpx.Limits(max_connections=None)
    async with httpx.AsyncClient(base_url=server.url, timeout=60, limits=limits) as client:
        config = (await client.get("config")).json()
        events = {each["api_name"]: each for each in config["dependencies"]}
        props = {each["id"]: each["props"] for each in config["components"]}
        token = (await call(client, events["admit"], ["", ""]))[2][0]

        async def ask(seed):
            if through == "/generate":
                return await call(client, events["generate"], ["ag-news", "Oil prices", 0.8, 100, seed])
            fields = [props[each] for each in events["page_generate"]["inputs"][1:]]
            form = [seed if field.get("elem_id") == "seed" else field.get("value") for field in fields]
            first, last, cards = await call(client, events["page_generate"], [token, *form])
            texts = [re.search(r'"continuation">(.+?)</span>', card, re.DOTALL)[1] for card in cards[:3]]
            return first, last, texts

        viewers = [
            asyncio.create_task(call(client, events["page_watch"], [token, watched, f"tab{tab}:0"]))
            for tab in range(40 if watched else 0)
        ]
        await asyncio.sleep(2 if watched else 0)
        asks = map(ask, range(visitors))
        answers = await asyncio.gather(*asks) if together else [await each for each in asks]
        assert not any(viewer.done() for viewer in viewers)
        for viewer in viewers:
            viewer.cancel()
        return answers


def crowd(server, visitors, **how):
    """So many visitors ask for 100 tokens from three models, `through` the page's event or /generate.

    They do so `together` or in turn, beside forty viewers of a `watched` run.
    """
    with ThreadPoolExecutor(1) as pool:  # Playwright's own event loop has this thread
        return pool.submit(asyncio.run, _crowd(server, visitors, **how)).result()
