"""Keeps objects in a global, a class attribute, a linked list and a local, amid garbage.

The input "count" prints what the runtime itself counts, "cycles" leaves uncollected garbage, and
"churn" goes on making sessions and garbage for good. It is also a WSGI application.
"""

import collections
import gc
import json
import sys
from typing import Callable, Dict, List, Optional


class Item:
    def __init__(self, number: int) -> None:
        self.sku = f"secret-sku-{number}"


class Session:
    def __init__(self) -> None:
        self.cart = [Item(number) for number in range(5)]
        # It leads back to this module, and so to every other holder.
        self.on_end = render


class Catalog:
    prices: Dict[int, bytes] = {}


class Event:
    __slots__ = ("before", "detail")

    def __init__(self, before: Optional["Event"]) -> None:
        self.before, self.detail = before, bytes(200)


class Knot:
    def __init__(self) -> None:
        self.other = self


SESSIONS: Dict[str, Session] = {}
latest: Optional[Event] = None


def render() -> str:
    return "".join([str({"row": [row] * 4}) for row in range(200)])


def remember() -> None:
    global latest
    SESSIONS[f"secret-{len(SESSIONS)}"] = Session()
    latest = Event(latest)


def wsgi(environment: object, respond: Callable[[str, List[str]], object]) -> List[bytes]:
    for _ in range(1000):
        remember()
    respond("200 OK", [])
    return [render().encode()]


def count() -> None:
    gc.collect()
    blocks: Dict[str, int] = collections.Counter()
    sizes: Dict[str, int] = collections.Counter()
    for it in gc.get_objects():
        blocks[type(it).__name__] += 1
        sizes[type(it).__name__] += sys.getsizeof(it)
    print(json.dumps({"sessions": len(SESSIONS), "blocks": blocks, "bytes": sizes}), flush=True)


def main() -> None:
    backlog = [bytearray(1000) for _ in range(1000)]
    Catalog.prices.update((number, bytes(1000)) for number in range(2000))
    for _ in range(int(sys.argv[1])):
        remember()
    print("ready", len(backlog), flush=True)
    for line in sys.stdin:
        if line == "cycles\n":
            gc.disable()
            for _ in range(50_000):
                Knot()
            print(json.dumps({"knots": 50_000}), flush=True)
        elif line == "churn\n":
            print(json.dumps({"sessions": len(SESSIONS)}), flush=True)
            while True:
                remember()
                render()
        else:
            count()


if __name__ == "__main__":
    main()
