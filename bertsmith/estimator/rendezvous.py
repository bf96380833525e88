"""Lets a run's processes meet before TensorFlow joins them into a cluster.

While TensorFlow waits for a process, it holds the GIL and swallows SIGTERM. So the waiting is done here,
where a signal stops it, and TensorFlow is called only once every process is known to be alive.
"""

import contextlib
import os
import select
import socket
import subprocess
import sys
import time
import urllib.parse
from collections.abc import Iterator

Place = tuple[str, int]

_GO = b"go"
_INDEX_BYTES = 4
_SECONDS_TO_ANSWER = 5
# No code of ours can run during the join, so another process ends this one if a peer dies then.
_WATCHDOG = """
import os, select, signal, sys
parent, *connections = map(int, sys.argv[1:])
ready, _, _ = select.select([0, *connections], [], [])
if 0 not in ready:
    print("error: A process of this run died while they were joining. Start them all again.", flush=True)
    os.kill(parent, signal.SIGKILL)
"""

# They stay open for the life of the process, since a peer that is still joining takes their end for a death.
_connections: list[socket.socket] = []


@contextlib.contextmanager
def all_present(addresses: list[str], index: int) -> Iterator[None]:
    """Waits until every process has come this far, and ends this one if another dies within the block."""
    places = [_host_and_port(address) for address in addresses]
    has_ipv6 = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if has_ipv6 else socket.AF_INET
    _, own_port = places[index]
    with socket.create_server(
        ("", own_port), family=family, backlog=2 * len(places), dualstack_ipv6=has_ipv6
    ) as server:
        _connections.extend(
            [_report_to_chief(places[0], index)] if index else _gather_workers(server, places)
        )
    for connection in _connections:
        _notice_silence(connection)

    descriptors = [connection.fileno() for connection in _connections]
    command = [sys.executable, "-I", "-S", "-c", _WATCHDOG, *map(str, [os.getpid(), *descriptors])]
    # Leaving this closes the watchdog's input, which ends it.
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=2, pass_fds=descriptors, start_new_session=True
    ):
        yield


def _host_and_port(address: str) -> Place:
    parts = urllib.parse.urlsplit(f"//{address}")
    return parts.hostname or "", parts.port or 0


def _notice_silence(connection: socket.socket) -> None:
    """Makes a connection fail within about a minute, if its other end vanishes without closing it."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if sys.platform == "linux":
        for option in (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL):
            connection.setsockopt(socket.IPPROTO_TCP, option, _SECONDS_TO_ANSWER)


def _gather_workers(server: socket.socket, places: list[Place]) -> list[socket.socket]:
    """Returns a connection from each of the other processes, once all of them are there together."""
    workers: dict[int, socket.socket] = {}
    while len(workers) < len(places) - 1:
        connection, _ = server.accept()
        with contextlib.suppress(OSError):  # Anybody may have knocked at the port.
            connection.settimeout(_SECONDS_TO_ANSWER)
            index = int.from_bytes(connection.recv(_INDEX_BYTES))
            if 1 <= index < len(places):
                # TensorFlow will need the worker's own port to be within reach.
                socket.create_connection(places[index], _SECONDS_TO_ANSWER).close()
                workers[index] = connection
        # A worker says nothing more, so one that can be read from has died. It may be started again.
        dead, _, _ = select.select(list(workers.values()), [], [], 0)
        workers = {index: each for index, each in workers.items() if each not in dead}
    for connection in workers.values():
        with contextlib.suppress(OSError):  # The watchdog sees that this one has died.
            connection.sendall(_GO)
    return list(workers.values())


def _report_to_chief(chief: Place, index: int) -> socket.socket:
    while True:
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            connection = stack.enter_context(socket.create_connection(chief, _SECONDS_TO_ANSWER))
            connection.sendall(index.to_bytes(_INDEX_BYTES))
            connection.settimeout(None)
            if connection.recv(len(_GO), socket.MSG_WAITALL) == _GO:
                stack.pop_all()
                return connection
        time.sleep(0.2)
