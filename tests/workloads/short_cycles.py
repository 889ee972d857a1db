"""Collects tens of thousands of times a second, for so many seconds."""

import gc
import json
import sys
import time


def collections() -> int:
    return sum(generation["collections"] for generation in gc.get_stats())


def link() -> None:
    for _ in range(1000):
        cycle: list[object] = []
        cycle.append(cycle)


gc.set_threshold(100)
start = time.monotonic()
while time.monotonic() - start < float(sys.argv[1]):
    link()
print(json.dumps({"collections": collections()}))
