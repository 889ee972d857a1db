"""A shop whose `fill_basket` keeps a little, while `list_offers` makes far more garbage of the same kinds.

The argument is a mode of tests/versions/kept.rs. Each line of output has the bytes kept so far.
"""

import sys
import time
from collections import deque
from collections.abc import Callable
from typing import Any

MODE = sys.argv[1] if __name__ == "__main__" else "leak"
KEPT, OFFERS, CACHED = 60, 400, 2000


class Item:
    def __init__(self, label: object) -> None:
        self.label = label


baskets: deque[list[Item]] = deque(maxlen={"steady": 50, "cache": CACHED}.get(MODE))


def fill_basket() -> list[Item]:
    basket = []
    for number in range(KEPT):
        basket.append(Item(None if MODE == "twins" else "sku-%d" % number))  # the keeper
    return basket


def list_offers() -> int:
    offers = []
    for number in range(OFFERS):
        offers.append(Item(None if MODE == "twins" else "offer-%d" % number))
    return len(offers)


def serve() -> None:
    baskets.append(fill_basket())
    list_offers()


def wsgi(_: object, start: Callable[[str, list[Any]], object]) -> list[bytes]:
    serve()
    start("200 OK", [])
    return [b"served"]


def bytes_of_a_basket() -> int:
    import tracemalloc

    tracemalloc.start()
    some = [fill_basket() for _ in range(100)]
    traced = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return traced // len(some)


def main() -> None:
    each = bytes_of_a_basket()
    print("ready", flush=True)
    while True:
        for _ in range(50):
            serve()
            time.sleep(0.001)
        full = str(len(baskets) == baskets.maxlen).lower()
        print(f'{{"kept": {each * len(baskets)}, "full": {full}}}', flush=True)


if __name__ == "__main__":
    main()
