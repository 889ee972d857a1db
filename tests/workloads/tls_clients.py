"""tls_clients.py [sharing]: keeps a client for each poll, each with its own copy of the certificates."""

import ssl
import sys
import time

shared = ssl.create_default_context()
clients: list[ssl.SSLContext] = []


def poll_device() -> None:
    clients.append(shared if sys.argv[1:] else ssl.create_default_context())


print("ready", flush=True)
while True:
    poll_device()
    time.sleep(0.2)
