"""Usage: check_boot.py JAR

Runs the fat jar of examples/spring-boot beside a stand-in for its stock service, and uses it over
HTTP.
"""

import base64
import http.client
import http.server
import json
import secrets
import socket
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor

LIMIT_SECONDS = 180
PASSWORD = secrets.token_hex()
# More than the 10 threads of Hystrix's default pool.
CROWD = 15


class Stock(http.server.BaseHTTPRequestHandler):
    """Knows one item, and hangs on another."""

    def do_GET(self) -> None:
        if self.path == "/stock/piano":
            time.sleep(LIMIT_SECONDS)
        self.send_response(200 if self.path == "/stock/lamp" else 500)
        self.end_headers()
        self.wfile.write(b"7")

    def log_message(self, format: str, *args: object) -> None:
        pass


def get(port: int, path: str, password: str = PASSWORD) -> tuple[int, str]:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=LIMIT_SECONDS)
    login = base64.b64encode(f"user:{password}".encode()).decode()
    connection.request("GET", path, headers={"Authorization": f"Basic {login}"})
    with connection.getresponse() as response:
        return response.status, response.read().decode()


def expect(got: object, expected: object) -> None:
    if got != expected:
        raise AssertionError(f"expected {expected!r}, got {got!r}")


def check(port: int) -> None:
    # Sentinel's rule on the route. However slow the machine, a crowd at once is over 2 a second.
    with ThreadPoolExecutor(CROWD) as crowd:
        answers = list(crowd.map(lambda order: get(port, f"/order/{order}"), range(2 * CROWD)))
    expect({status for status, _ in answers}, {200, 429})
    expect({json.loads(body)["reason"] for status, body in answers if status == 429}, {"limit"})

    # Security comes first, and its context follows the method into Hystrix's pool.
    expect(get(port, "/report/2020", "wrong")[0], 401)
    expect([get(port, "/report/2040")[0] for _ in range(3)], [403] * 3)
    expect(get(port, "/report/2020"), (200, "2020, for user"))
    expect(get(port, "/report/2020"), (200, "2020, as last printed"))

    # The Feign client's timeout, fallback and breaker.
    expect(get(port, "/item/lamp"), (200, "lamp: 7"))
    expect(get(port, "/item/sofa"), (200, "sofa: unknown"))
    # These fill the client's pool. Hystrix's defaults neither refuse nor time out the requests.
    with ThreadPoolExecutor(CROWD) as crowd:
        answers = list(crowd.map(get, [port] * CROWD, ["/item/piano"] * CROWD))
    expect(set(answers), {(200, "piano: unknown")})
    expect(get(port, "/item/lamp"), (200, "lamp: unknown"))
    health = json.loads(get(port, "/actuator/health")[1])
    expect(health["status"], "UP")
    expect(health["components"]["resilience"]["details"]["openBreakers"], {"stock": "OPEN"})
    timeouts = "/actuator/metrics/resilience.calls?tag=outcome:timeout"
    everywhere, of_stock = (
        json.loads(get(port, timeouts + tag)[1])["measurements"][0]["value"]
        for tag in ("", "&tag=resource:stock")
    )
    expect(of_stock > 0, True)
    expect(everywhere, of_stock)


def wait_until_serving(port: int, shop: subprocess.Popen[bytes]) -> None:
    deadline = time.monotonic() + LIMIT_SECONDS
    while shop.poll() is None and time.monotonic() < deadline:
        try:
            if get(port, "/actuator/health")[0] == 200:
                return
        except OSError:
            pass
        time.sleep(0.1)
    raise TimeoutError("the application did not start")


def main(jar: str) -> None:
    stock = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Stock)
    threading.Thread(target=stock.serve_forever, daemon=True).start()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [
        *("java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-jar", jar),
        *("--server.address=127.0.0.1", f"--server.port={port}"),
        f"--stock.url=http://127.0.0.1:{stock.server_port}",
        f"--spring.security.user.password={PASSWORD}",
    ]
    with tempfile.TemporaryFile("w+") as log:
        shop = subprocess.Popen(command, stdout=log, stderr=log)
        try:
            wait_until_serving(port, shop)
            check(port)
        except BaseException:
            log.seek(0)
            print(log.read()[-6000:])
            raise
        finally:
            shop.kill()
            shop.wait()
    print("check_boot: the example's fat jar does what its rules say")


if __name__ == "__main__":
    main(*sys.argv[1:])
