"""The requests a second that a limit for each client costs FastAPI under uvicorn."""

import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import sites
import uvicorn
from timing import Row, best, row

from resilience import asgi

KINDS = ["bare", "ours", "slowapi, decorator", "slowapi, middleware"]
CONNECTIONS, REQUESTS_EACH, ROUNDS = 16, 10, 150


@contextmanager
def serving() -> Iterator[list[socket.socket]]:
    """Runs a server of one worker, and gives connections to it."""
    with ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        # Connections inherit this. Without it, each response waits 40 ms for an acknowledgement.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        command = [sys.executable, __file__, str(listener.fileno())]
        server = stack.enter_context(subprocess.Popen(command, pass_fds=[listener.fileno()]))
        stack.callback(server.kill)
        address = listener.getsockname()
        yield [
            stack.enter_context(socket.create_connection(address, 60)) for _ in range(CONNECTIONS)
        ]


def await_response(client: socket.socket) -> None:
    """Reads one, which must be the handler's."""
    response = b""
    while not response.endswith(b"hello"):
        if not (part := client.recv(4096)):
            raise ConnectionError(f"the server gave {response!r}")
        response += part


def request_time(clients: list[socket.socket], kind: int) -> float:
    """The server's time for a request. Each connection has one under way, so it is never idle."""
    request = f"GET {sites.PATH}?{kind} HTTP/1.1\r\nHost: shop\r\nAccept: */*\r\n\r\n".encode()
    start_ns = time.perf_counter_ns()
    for turn in range(REQUESTS_EACH + 1):
        for client in clients:
            if turn:
                await_response(client)
            if turn < REQUESTS_EACH:
                client.sendall(request)
    return (time.perf_counter_ns() - start_ns) / (CONNECTIONS * REQUESTS_EACH)


def whole_server() -> Iterator[Row]:
    """Each time is what a request takes a saturated server, less what it takes with no limit."""
    with serving() as clients:
        measures = (partial(request_time, clients, kind) for kind in range(len(KINDS)))
        bare_ns, ours_ns, *peers_ns = best(*measures, rounds=ROUNDS)
    rates = f"{1e9 / bare_ns:,.0f} requests a second with no limit, {1e9 / ours_ns:,.0f} with ours"
    for peer, peer_ns in zip(KINDS[2:], peers_ns, strict=True):
        case = f"FastAPI under uvicorn: {rates}, {1e9 / peer_ns:,.0f} with the peer"
        yield row(case, ours_ns - bare_ns, {peer: peer_ns - bare_ns}, 2)


def serve(descriptor: int) -> None:
    """Serves every kind, since two processes differ in speed by more than our middleware costs."""
    apps = [sites.on_fastapi(kind) for kind in KINDS]

    async def app(scope: asgi.Scope, receive: asgi.Receive, send: asgi.Send) -> None:
        await apps[int(scope["query_string"])](scope, receive, send)

    uvicorn.run(app, fd=descriptor, lifespan="off", log_level="warning", timeout_keep_alive=600)


if __name__ == "__main__":
    serve(int(sys.argv[1]))
