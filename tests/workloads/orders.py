"""Makes reference cycles, large buffers and small ones, and prints Python's own account of it.
A second thread compresses, which allocates while it has let go of the interpreter's lock.
Usage: python3 orders.py ROUNDS"""

import gc
import json
import os
import sys
import threading
import time
import zlib

BUFFER_BYTES = 64 << 10


class Order:
    def __init__(self):
        self.owner = self

    def read_attachment(self):
        size = BUFFER_BYTES
        return b"x" * size


def größe(size):
    return b"y" * size


def serve(rounds):
    checksum = 0
    for number in range(rounds):
        order = Order()
        checksum += len(order.read_attachment()) + len(größe(300))
        for step in range(200):
            checksum = (checksum * 31 + step + number) & 0xFFFFFF
    return checksum


def archive():
    for _ in range(5):
        zlib.decompressobj().decompress(PACKED, 100)


PACKED = zlib.compress(bytes(1000))
rounds = int(sys.argv[1])
archiver = threading.Thread(target=archive)
archiver.start()
began = time.monotonic()
checksum = serve(rounds)
elapsed = time.monotonic() - began
archiver.join()
gc.collect()
gc.disable()
generations = [generation["collections"] for generation in gc.get_stats()]
attachments = {"calls": rounds, "bytes": rounds * sys.getsizeof(bytes(BUFFER_BYTES))}
account = {
    "checksum": checksum,
    "elapsed_s": elapsed,
    "collections": sum(generations),
    "generations": generations,
    "bytes": attachments["bytes"],
    "sites": {"Order.read_attachment": attachments},
}
print(json.dumps(account), flush=True)
# Shutting down would collect again.
os._exit(0)
