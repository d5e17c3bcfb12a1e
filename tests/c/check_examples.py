"""Runs the C and C++ examples, with real requests on loopback. Usage: check_examples.py PROGRAMS"""

import contextlib
import http.client
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import unittest
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
PROGRAMS = Path(sys.argv[1]).resolve()


@contextlib.contextmanager
def serving(rules):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "rules.toml").write_text(rules)
        command = [PROGRAMS / "server", "rules.toml", "./segment", "0"]
        with subprocess.Popen(
            command, cwd=folder, stdout=subprocess.PIPE, text=True, start_new_session=True
        ) as server:
            try:
                yield int(server.stdout.readline().rsplit(":", 1)[1])
            finally:
                os.killpg(server.pid, signal.SIGKILL)


def get(port, path):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as client:
        client.request("GET", path)
        response = client.getresponse()
        return response.status, response.headers, response.read().decode()


class Server(unittest.TestCase):
    def test_workers_share_one_limit(self):
        with serving(
            "[[limit]]\nresource='hello'\nrate='20/h'\nper='key'\nmessage='Slow down.'"
        ) as port:
            start = time.monotonic()
            _, first, _ = get(port, "/")
            # The others must take over, and must know of the call that this one admitted.
            os.kill(int(first["X-Worker"]), signal.SIGSTOP)
            with ThreadPoolExecutor(8) as pool:
                statuses = Counter(pool.map(lambda _: get(port, "/")[0], range(59)))
            self.assertEqual(statuses, {200: 19, 429: 40})
            _, headers, body = get(port, "/")
            self.assertNotEqual(headers["X-Worker"], first["X-Worker"])
            # A sliding window has room again an hour after the calls that filled it.
            self.assertLessEqual(int(headers["Retry-After"]), 3600)
            self.assertGreaterEqual(int(headers["Retry-After"]), 3600 - (time.monotonic() - start))
            self.assertEqual(body, "Slow down.\n")
            self.assertIn('resource="hello"', get(port, "/metrics")[2])

    def test_workers_share_one_breaker(self):
        with serving("[[breaker]]\nresource='broken'\nconsecutive_errors=3\nopen_for='1h'") as port:
            for _ in range(3):
                status, headers, _ = get(port, "/broken")
                self.assertEqual(status, 500)
                os.kill(int(headers["X-Worker"]), signal.SIGKILL)
            self.assertEqual(get(port, "/broken")[0], 503)
            self.assertEqual(get(port, "/")[0], 200)

    def test_its_own_rules_serve_a_request_that_comes_in_pieces(self):
        with (
            serving((EXAMPLES / "c/rules.toml").read_text()) as port,
            socket.create_connection(("127.0.0.1", port), timeout=60) as client,
        ):
            client.sendall(b"GET / HT")
            self.assertEqual(get(port, "/missing")[0], 404)
            client.sendall(b"TP/1.1\r\n\r\n")
            with client.makefile("rb") as response:
                self.assertTrue(response.read().endswith(b"\r\n\r\nHello.\n"))


class Quotes(unittest.TestCase):
    def test_it_retries_falls_back_and_recovers(self):
        self.assertEqual(
            subprocess.check_output([PROGRAMS / "quotes"], text=True, timeout=60).splitlines(),
            [
                "live price, on attempt 2",
                "cached price: connection reset",
                "cached price: a breaker is open, or its probes are all out",
                "live price, on attempt 1",
            ],
        )


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
