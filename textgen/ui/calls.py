"""Run the tabs' methods for browsers.

A browser starts a call, then collects its replies until the last. Replies that it has not collected
yet are merged, so a slow browser skips frames. A call ends when it is stopped or nobody collects it.
"""

import asyncio
import inspect
import secrets
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from textgen.service.queue import explain
from textgen.service.studio import Studio
from textgen.ui import terms
from textgen.ui.markup import Html
from textgen.ui.wiring import Effect, Form, Tab

Reply = dict[str, Any]  # an Effect, with "more": the call's id, if it has not ended
_HELD_SECONDS = 1.0  # the longest that a request waits: a browser has only six connections
_ABANDONED_SECONDS = 15.0


@dataclass
class _Call:
    task: asyncio.Task[None] = field(init=False)
    expiry: asyncio.TimerHandle | None = None
    unsent: Reply = field(default_factory=dict)
    news: asyncio.Event = field(default_factory=asyncio.Event)


class Calls:
    """`start`, `collect` and `stop` are the page's server functions."""

    def __init__(self, studio: Studio, tabs: Mapping[tuple[str, str], Tab], uploads: Path) -> None:
        self.studio, self.tabs, self.uploads = studio, tabs, uploads  # tabs by language and name
        self._going: dict[str, _Call] = {}

    async def start(self, request: Any) -> Reply | None:
        try:
            tab = self.tabs[request["language"], request["tab"]]
            method, values = tab.methods[request["method"]], {**tab.defaults(), **request["values"]}
        except (KeyError, TypeError):
            return None
        key, call = secrets.token_hex(16), _Call()
        call.task = asyncio.create_task(self._run(call, tab, method, request.get("token"), values))
        self._going[key] = call
        return await self.collect(key)

    async def collect(self, key: Any) -> Reply | None:
        if (call := self._going.get(str(key))) is None:
            return None
        if call.expiry:
            call.expiry.cancel()
        call.expiry = asyncio.get_running_loop().call_later(_ABANDONED_SECONDS, self._end, key)
        timer = asyncio.get_running_loop().call_later(_HELD_SECONDS, call.news.set)
        await call.news.wait()
        timer.cancel()
        reply, call.unsent = call.unsent, {}
        call.news.clear()
        if not call.task.done():
            return reply | {"more": key}
        self._end(key)
        return reply

    async def stop(self, key: Any) -> None:
        self._end(str(key))

    def _end(self, key: str) -> None:
        if call := self._going.pop(key, None):
            call.task.cancel()
            if call.expiry:
                call.expiry.cancel()

    async def _run(self, call: _Call, tab: Tab, method: Any, token: object, values: dict[str, Any]) -> None:
        try:
            form = Form(self.studio.identities.owner(token), values, self.uploads)
            async with aclosing(_replies(method, form)) as replies:
                async for reply in replies:
                    call.unsent.pop("wait", None)
                    call.unsent |= {"html": reply} if isinstance(reply, Html) else reply
                    call.news.set()
        except Exception as error:
            message = terms.with_labels(explain(error))
            # Only a refusal that may pass by itself gets a button to try again.
            call.unsent |= {"problem": tab.t(message), "passing": "again" in message.template}
        finally:
            call.news.set()


async def _replies(method: Any, form: Form) -> AsyncGenerator[Html | Effect, None]:
    """A method may be a plain function, which gets a thread, a coroutine or an async generator."""
    if inspect.isasyncgenfunction(method):
        async with aclosing(method(form)) as replies:
            async for reply in replies:
                yield reply
    elif inspect.iscoroutinefunction(method):
        yield await method(form)
    else:
        yield await asyncio.to_thread(method, form)
