"""A service for any WSGI or ASGI server. Its handler of /report is wasteful."""

import json
from collections.abc import Awaitable, Callable
from typing import Any

PRICES = list(range(20_000))
Message = dict[str, Any]


def show_item() -> bytes:
    items = [{"name": f"item {number}", "price": number} for number in range(20)]
    return json.dumps(items).encode()


def show_report() -> bytes:
    rows = [f"{price:>200}" for price in PRICES]  # the culprit
    return str(len(rows)).encode()


def answer(path: str) -> bytes:
    return show_report() if path == "/report" else show_item()


def wsgi(request: Message, start: Callable[[str, list[Any]], object]) -> list[bytes]:
    start("200 OK", [])
    return [answer(request["PATH_INFO"])]


async def asgi(scope: Message, _: object, send: Callable[[Message], Awaitable[None]]) -> None:
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": answer(scope["path"])})
