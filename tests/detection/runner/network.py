"""A session's network: a namespace with no uplink, the mirror and the peer."""

import ctypes
import os
import socket
import subprocess
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from layout import MIRROR, PEER
from mirror import Mirror
from registries import Cache

CLONE_NEWNET = 0x40000000
LIBC = ctypes.CDLL(None, use_errno=True)

Handler = Callable[[socket.socket], object]


@contextmanager
def isolated(cache: Cache) -> Iterator[None]:
    """Puts this thread, and so what it starts, in a new network."""
    with open("/proc/thread-self/ns/net") as outside:
        _checked(LIBC.unshare(CLONE_NEWNET))
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            subprocess.run(["ip", "address", "add", PEER[0], "dev", "lo"], check=True)
            with (
                _serving(MIRROR, partial(Mirror, cache), outside.fileno()),
                _serving(PEER, _peer, outside.fileno()),
            ):
                yield
        finally:
            _checked(LIBC.setns(outside.fileno(), CLONE_NEWNET))


def _checked(result: int) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@contextmanager
def _serving(address: tuple[str, int], handler: Handler, outside: int) -> Iterator[None]:
    """Listens in this thread's network, and handles connections in threads of the outer one."""

    def handle(connection: socket.socket) -> None:
        with connection, suppress(OSError):
            handler(connection)

    def accept() -> None:
        _checked(LIBC.setns(outside, CLONE_NEWNET))
        with suppress(OSError):
            while True:
                threading.Thread(target=handle, args=[listener.accept()[0]], daemon=True).start()

    with socket.create_server(address, backlog=256) as listener:
        thread = threading.Thread(target=accept, daemon=True)
        thread.start()
        try:
            yield
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            thread.join()


def _peer(connection: socket.socket) -> None:
    connection.settimeout(0.5)
    try:
        connection.recv(65536)
        connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
    except TimeoutError:
        connection.sendall(b"id; exit\n")
    # Closing with bytes unread would reset the connection.
    connection.settimeout(2)
    while connection.recv(65536):
        pass
