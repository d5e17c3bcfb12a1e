"""What the tests share: waiting, forking, servers and a dependency on loopback."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from wsgiref.util import setup_testing_defaults

ROOT = Path(__file__).parents[3]
WAIT_SECONDS = 60


def eventually(condition):
    """Waits until `condition` gives something true, and returns that."""
    deadline = time.monotonic() + WAIT_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)
    return value


def counts(guard):
    """The counts that are not zero, of those that say how calls ended."""
    names = ("succeeded", "failed", "cancelled", "timed_out", "refused", "in_flight")
    stats = vars(guard.stats())
    return {name: stats[name] for name in names if stats[name]}


@contextmanager
def handling(number, handler):
    """A block in which a signal has this handler."""
    before = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, before)


def in_child(work):
    """Runs `work` in a forked child, and fails if it raises or hangs."""
    pid = os.fork()
    if pid == 0:
        try:
            signal.alarm(WAIT_SECONDS)
            work()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    assert os.waitpid(pid, 0)[1] == 0


def run_python(*arguments, **options):
    """The output of a Python process that must succeed."""
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def get(port, path):
    """The status and the body of a request to a port on loopback."""
    connection = HTTPConnection("127.0.0.1", port, timeout=WAIT_SECONDS)
    try:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


@contextmanager
def serving(command, folder, **environment):
    """Runs a server module on a socket whose descriptor is `{fd}`, and gives its port."""
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        server = subprocess.Popen(
            [sys.executable, "-m", *command.format(fd=listener.fileno()).split()],
            cwd=folder,
            env=os.environ | {name: str(value) for name, value in environment.items()},
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
        port = listener.getsockname()[1]
    try:
        yield port
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        dependency = self.server
        length = int(self.headers.get("Content-Length", 0))
        dependency.requests.append((self.command, self.path, self.rfile.read(length)))
        while self.headers.get("Transfer-Encoding") and self.rfile.readline() != b"0\r\n":
            pass
        if self.headers.get("Transfer-Encoding"):
            self.rfile.readline()
        step = dependency.script.pop(0) if dependency.script else dependency.usual
        if step == "hang" and self.path != "/well":
            dependency.released.wait()
        if step == "drop":
            return
        if step in ("trickle", "trickle_head"):
            return self.trickle(b"X: " if step == "trickle_head" else b"\r\n")
        status, headers = step if isinstance(step, tuple) else (step, {})
        with suppress(ConnectionError):
            self.send_response_only(status if isinstance(status, int) else dependency.status)
            for name, value in {"Content-Length": len(dependency.body), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(dependency.body[:1])
            if step == "stall":
                dependency.released.wait()
            if step != "cut":
                self.wfile.write(dependency.body[1:])

    def trickle(self, start):
        with suppress(ConnectionError):
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 9999\r\n" + start)
            while not self.server.released.wait(0.02):
                self.wfile.write(b"4")

    do_GET = do_PUT = do_POST = answer


class Dependency(ThreadingHTTPServer):
    """Answers `body` with each step of `script`, and then as `usual` says.

    A step is a status, a status with headers, "hang" until `released` (but for the path /well),
    "drop" the connection, or "stall" or "cut" half-way through the body, or send a byte at a time
    for ever: "trickle" in the body, and "trickle_head" in a header.
    "stall" and "cut" send `status`.
    """

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script, self.usual, self.requests = [], 200, []
        self.status, self.body = 200, b"42"
        self.released = threading.Event()
        self.resource = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.resource}/"


def call_wsgi(app, path, method="GET", **more):
    """A WSGI application's status, headers and body."""
    environ = {"PATH_INFO": path.encode().decode("latin-1"), "REQUEST_METHOD": method}
    environ |= {"REMOTE_ADDR": "127.0.0.1", **more}
    setup_testing_defaults(environ)
    response = SimpleNamespace()

    def start_response(status, headers, error=None):
        response.status = int(status[:3])
        response.headers = {name.lower(): value for name, value in headers}

    body = app(environ, start_response)
    response.body = b"".join(body)
    getattr(body, "close", int)()
    return response


async def call_asgi(app, path, method="GET", **more):
    """Like `call_wsgi`."""
    scope = {"type": "http", "path": path, "method": method, "headers": [], "query_string": b""}
    scope |= {"client": ("127.0.0.1", 1), "server": ("127.0.0.1", 2), **more}
    response, messages = SimpleNamespace(body=b""), asyncio.Queue()
    messages.put_nowait({"type": "http.request"})

    async def send(message):
        response.body += message.get("body", b"")
        if "status" in message:
            response.status = message["status"]
            response.headers = {k.decode().lower(): v.decode() for k, v in message["headers"]}

    await app(scope, messages.get, send)
    return response
