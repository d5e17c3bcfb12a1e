"""The requests a second that a limit for each client costs FastAPI under uvicorn."""

import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import sites
import uvicorn
from timing import Measure, Row, best, row

KINDS = ["bare", "ours", "slowapi, decorator", "slowapi, middleware"]
CONNECTIONS, REQUESTS_EACH, ROUNDS = 16, 10, 150


@contextmanager
def serving(kind: str) -> Iterator[Measure]:
    """Runs a server of one worker, and gives a measure of the time that it takes for a request."""
    with ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        # Connections inherit this. Without it, each response waits 40 ms for an acknowledgement.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        command = [sys.executable, __file__, kind, str(listener.fileno())]
        server = stack.enter_context(subprocess.Popen(command, pass_fds=[listener.fileno()]))
        stack.callback(server.kill)
        address = listener.getsockname()
        clients = [
            stack.enter_context(socket.create_connection(address, 60)) for _ in range(CONNECTIONS)
        ]
        request = f"GET {sites.PATH} HTTP/1.1\r\nHost: shop\r\nAccept: */*\r\n\r\n".encode()

        def await_response(client: socket.socket) -> None:
            response = b""
            while not response.endswith(b"hello"):
                if not (part := client.recv(4096)):
                    raise ConnectionError(f"the server gave {response!r}")
                response += part

        def measure() -> float:
            # Each connection has a request under way, so the server is never idle.
            start_ns = time.perf_counter_ns()
            for turn in range(REQUESTS_EACH + 1):
                for client in clients:
                    if turn:
                        await_response(client)
                    if turn < REQUESTS_EACH:
                        client.sendall(request)
            return (time.perf_counter_ns() - start_ns) / (CONNECTIONS * REQUESTS_EACH)

        yield measure


def whole_server() -> Iterator[Row]:
    """Each time is what a request takes a saturated server, less what it takes with no limit."""
    with ExitStack() as stack:
        measures = [stack.enter_context(serving(kind)) for kind in KINDS]
        bare_ns, ours_ns, *peers_ns = best(*measures, rounds=ROUNDS)
    rates = f"{1e9 / bare_ns:,.0f} requests a second with no limit, {1e9 / ours_ns:,.0f} with ours"
    for peer, peer_ns in zip(KINDS[2:], peers_ns, strict=True):
        case = f"FastAPI under uvicorn: {rates}, {1e9 / peer_ns:,.0f} with the peer"
        yield row(case, ours_ns - bare_ns, {peer: peer_ns - bare_ns}, 2)


if __name__ == "__main__":
    app, descriptor = sites.on_fastapi(sys.argv[1]), int(sys.argv[2])
    uvicorn.run(app, fd=descriptor, log_level="warning", timeout_keep_alive=600)
