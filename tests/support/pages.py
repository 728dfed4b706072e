"""These helpers find the live page, and put a slow connection before it."""

import asyncio
import re
import socket
import threading
from contextlib import contextmanager, suppress

# As a label or in a file's name, this would run a script if it were taken for markup.
MARKUP = "<img src=x onerror=alert(1)>"


def address_in(text):
    """Return the address of the last dashboard that a log names."""
    return re.findall(r"Dashboard: (http://127\.0\.0\.1:\d+)/streamsvm/", text)[-1]


@contextmanager
def slow_relay(address, seconds):
    """Yield another address for a server, by which all bytes take `seconds` longer each way."""

    async def pipe(reader, writer):
        with suppress(OSError):
            while chunk := await reader.read(2**16):
                loop.call_later(seconds, writer.write, chunk)
        loop.call_later(seconds, writer.close)

    async def relay(reader, writer):
        with suppress(OSError, asyncio.CancelledError):
            theirs, to_them = await asyncio.open_connection("127.0.0.1", address.split(":")[-1])
            await asyncio.gather(pipe(reader, to_them), pipe(theirs, writer))
        loop.call_later(seconds, writer.close)

    async def serve():
        nonlocal loop
        loop = asyncio.get_running_loop()
        await asyncio.start_server(relay, sock=listening)
        await asyncio.to_thread(is_over.wait)

    loop, is_over, listening = None, threading.Event(), socket.create_server(("127.0.0.1", 0))
    (thread := threading.Thread(target=asyncio.run, args=[serve()])).start()
    try:
        yield f"http://127.0.0.1:{listening.getsockname()[1]}"
    finally:
        is_over.set()
        thread.join()
        listening.close()
