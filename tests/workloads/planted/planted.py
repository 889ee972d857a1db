"""Builds orders that refer to themselves, for as many seconds as each line of input says.
With the argument "counted", each line has a second thread do a fixed amount of work instead."""

import gc
import json
import sys
import threading
import time

SLOTS = 3000
BUFFERS = 40
ASKED = [0] * 7 + [1] * 5 + [2] * 3


class Order:
    __slots__ = ("text", "owner")

    def __init__(self, text: bytes) -> None:
        self.text = text
        self.owner = self


class Slot:
    __slots__ = ("first", "second")


def build_order(size: int) -> Order:
    return Order(b"x" * size)  # the culprit


def describe(number: int) -> str:
    return str(number)


def serve(seconds: float) -> int:
    # Collections stay rare enough for each to be timed, on any machine.
    gc.set_threshold(100_000)
    steps, end = 0, time.monotonic() + seconds
    while time.monotonic() < end:
        for _ in range(100):
            build_order(300)
        describe(steps)
        steps += 1
    return steps


def fill(kept: list[object], places: list[int]) -> None:
    for place in places:
        kept[place] = Slot()


def größe(size: int) -> bytes:
    return b"y" * size


def count_out() -> None:
    fill([None] * SLOTS, list(range(SLOTS)))
    for _ in range(BUFFERS):
        größe(60_000)
    for generation in ASKED:
        gc.collect(generation)


def work_in_thread() -> int:
    worker = threading.Thread(target=count_out)
    worker.start()
    worker.join()
    return 1


def generations() -> list[int]:
    return [generation["collections"] for generation in gc.get_stats()]


gc.collect()
gc.disable()
print("ready", flush=True)
for line in sys.stdin:
    before = generations()
    gc.enable()
    steps = work_in_thread() if "counted" in sys.argv else serve(float(line))
    gc.disable()
    made = [after - earlier for after, earlier in zip(generations(), before)]
    account = {
        "steps": steps,
        "collections": sum(made),
        "generations": made,
        "explicit": len(ASKED),
        "slots": SLOTS,
        "buffers": BUFFERS,
    }
    print(json.dumps(account), flush=True)
