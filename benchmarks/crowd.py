"""A crowd of simulated browsers, speaking the page's protocol to a server on loopback."""

import asyncio
import contextlib
import json
import re
import secrets
import time
from concurrent.futures import ThreadPoolExecutor

import httpx


class Browser:
    """One visitor. Its methods return the times of the first and the last data, and the last data."""

    def __init__(self, client, config):
        self.client, self.session = client, secrets.token_hex(6)
        self.events = {each["api_name"]: each["id"] for each in config["dependencies"]}
        self.frame = next(c["id"] for c in config["components"] if c["props"].get("elem_id") == "frame")

    async def admitted(self):
        [self.token] = (await self.event("admit", ["", ""], self.session))[2]
        return self

    async def event(self, name, data, session=""):
        """An event in Gradio's queue, from the page's session or else from a new client's."""
        session, started, first = session or secrets.token_hex(6), time.perf_counter(), None
        joining = {"data": data, "fn_index": self.events[name], "session_hash": session}
        (await self.client.post("gradio_api/queue/join", json=joining)).raise_for_status()
        async with self.client.stream("GET", f"gradio_api/queue/data?session_hash={session}") as response:
            async for row in response.aiter_lines():
                message = json.loads(row[5:]) if row.startswith("data:") else {}
                if message.get("msg") in ("process_generating", "process_completed"):
                    assert message["success"], message
                    first = first or time.perf_counter() - started
                    if message["msg"] == "process_completed":
                        return first, time.perf_counter() - started, message["output"]["data"]
        raise ConnectionError("the stream ended early")

    async def ask(self, tab, method, values):
        """A view or an action of a tab."""
        started, first, replies = time.perf_counter(), None, {}
        name, data = (
            "start",
            {"token": self.token, "language": "en", "tab": tab, "method": method, "values": values},
        )
        while data:
            body = {"data": data, "fn_name": name, "component_id": self.frame, "session_hash": self.session}
            reply = (await self.client.post("gradio_api/component_server/", json=body)).json()
            assert "problem" not in reply, reply
            if "html" in reply:
                first = first or time.perf_counter() - started
            name, data = "collect", reply.get("more")
            replies |= reply
        return first, time.perf_counter() - started, replies

    async def generate(self, through, seed):
        if through == "/generate":
            return await self.event("generate", ["ag-news", "Oil prices", 0.8, 100, seed])
        values = {"prompt": "Oil prices", "sampling.length": "100", "draw": 3 * seed}
        first, last, reply = await self.ask("generate", "texts", values)
        return first, last, re.findall(r'class="written">(.*?)</span>', reply["html"], re.DOTALL)

    async def watch(self, run):
        """Follow a run on the Train tab until it ends."""
        while (reply := (await self.ask("train", "race", {"run": run}))[2])["again"]:
            await asyncio.sleep(reply["again"])
        return reply["html"]

    async def train(self, seconds):
        reply = (
            await self.ask("train", "start", {"corpus": "python-docs", "setting.seconds": str(seconds)})
        )[2]
        assert "Finished" in await self.watch(reply["set"]["run"])


def _among(server, visitors, work):
    async def run():
        # A pool for each, since httpx is slow with a large one. The server drops idle connections.
        options = {"base_url": server.url, "timeout": 120, "limits": httpx.Limits(keepalive_expiry=1)}
        context = httpx.create_ssl_context()
        async with contextlib.AsyncExitStack() as stack:
            clients = [
                await stack.enter_async_context(httpx.AsyncClient(verify=context, **options))
                for _ in range(visitors)
            ]
            config = (await clients[0].get("config")).json()
            return await work([await Browser(client, config).admitted() for client in clients])

    with ThreadPoolExecutor(1) as pool:  # Playwright's own event loop has this thread
        return pool.submit(asyncio.run, run()).result()


def crowd(server, visitors, through="page", together=True, watched=None):
    """So many visitors ask for 100 tokens from three models, `through` the page or /generate.

    They do so `together` or in turn, beside forty viewers of a `watched` run.
    """

    async def work(browsers):
        viewers = [asyncio.create_task(each.watch(watched)) for each in browsers[visitors:]]
        await asyncio.sleep(2 if watched else 0)
        asks = (each.generate(through, seed) for seed, each in enumerate(browsers[:visitors]))
        answers = await asyncio.gather(*asks) if together else [await each for each in asks]
        assert not any(viewer.done() for viewer in viewers)
        for viewer in viewers:
            viewer.cancel()
        return answers

    return _among(server, visitors + 40 * bool(watched), work)


def starts(server, visitors, seconds):
    """So many visitors press Start on the same request. Returns the time until all have seen it finish."""

    async def work(browsers):
        started = time.perf_counter()
        await asyncio.gather(*(each.train(seconds) for each in browsers))
        return time.perf_counter() - started

    return _among(server, visitors, work)
