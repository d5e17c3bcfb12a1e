"""Workers that are spawned and not forked, as uvicorn's are."""

import os
import signal
import socket
import subprocess
import sys

from support import WAIT_SECONDS, eventually, get

from resilience import Engine, Rule

APP = """
import os, resilience
engine = resilience.Engine([resilience.Rule("bulkhead", resource="a", max=1)], shared="./segment")
open(f"{os.getpid()}.worker", "w").close()

async def app(scope, receive, send):
    await send({"type": "http.response.start", "status": 200 if engine.guard("a").allow() else 503})
    await send({"type": "http.response.body"})
"""


def test_a_load_outlasts_all_of_uvicorns_workers(tmp_path):
    def workers():
        return [int(file.stem) for file in tmp_path.glob("*.worker")]

    (tmp_path / "app.py").write_text(APP)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        descriptor, port = listener.fileno(), listener.getsockname()[1]
        options = f"--fd {descriptor} --workers 2 --lifespan off --timeout-worker-healthcheck 60"
        command = [sys.executable, "-m", "uvicorn", *options.split(), "app:app"]
        server = subprocess.Popen(command, cwd=tmp_path, pass_fds=[descriptor])
        try:
            eventually(lambda: len(workers()) == 2)
            assert get(port, "/")[0] == 200
            with Engine(shared=tmp_path / "segment") as operator:
                operator.load([Rule("bulkhead", resource="a", max=0)])
            for worker in workers():
                os.kill(worker, signal.SIGKILL)
            eventually(lambda: len(workers()) == 4)
            assert get(port, "/")[0] == 503
        finally:
            server.terminate()
            server.wait(WAIT_SECONDS)
