"""Gives the agent and Sentinel's own transport the same rules and calls, and compares the replies.

Usage: compare.py RESILIENCE CLASSPATH, in a network namespace of its own, because Sentinel listens
on every interface. The requests are those that the dashboard 1.8.9 sends.
"""

import json
import queue
import subprocess
import sys
import tempfile
import threading
import time
import unittest
from contextlib import ExitStack
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode

import resilience

COMMAND, CLASSPATH = sys.argv[1:]
DEADLINE_SECONDS = 120

FLOW = {"limitApp": "default", "grade": 1, "strategy": 0, "controlBehavior": 0, "regex": False}
FLOW |= {"warmUpPeriodSec": 10, "maxQueueingTimeMs": 500, "clusterMode": False}
UNSET = {"qps": -1.0, "avgRt": -1, "maxThread": -1, "highestSystemLoad": -1.0}
UNSET |= {"highestCpuUsage": -1.0}
VIP = {"object": "vip", "classType": "java.lang.String", "count": 4}
# No verdict depends on how fast the calls are made.
RULES = {
    "flow": [
        FLOW | {"resource": "closed", "count": 0.0},
        FLOW | {"resource": "/order/{id}", "grade": 0, "count": 2.0},
        FLOW | {"resource": "订单", "count": 7.5, "controlBehavior": 2, "limitApp": "nobody"},
        FLOW | {"resource": "uncalled", "count": 5.0, "strategy": 1, "refResource": "closed"},
        {"resource": "terse", "count": 3.0, "controlBehavior": 1, "unknown": 1},
    ],
    "degrade": [
        {"resource": "flaky", "grade": 2, "count": 2.0, "timeWindow": 3600}
        | {"minRequestAmount": 1, "statIntervalMs": 2_000_000_000, "limitApp": "default"},
        {"resource": "slow", "count": 80.0, "timeWindow": 5},
    ],
    "authority": [{"resource": "admin", "limitApp": "ops,cron", "strategy": 0, "regex": False}],
    "system": [UNSET | {"qps": 9000.0}, UNSET | {"qps": 8000.0, "avgRt": 70}, {"maxThread": 900}],
    "param": [
        {"resource": "login", "paramIdx": 0, "grade": 1, "count": 1.0, "durationInSec": 86400}
        | {"burstCount": 1, "paramFlowItemList": [VIP]},
        {"resource": "seats", "paramIdx": 0, "grade": 0, "count": 1.0},
    ],
}
CALLS = (
    [("closed", "web", "k", "succeed")] * 3
    + [("/order/{id}", "web", "k", "hold")] * 3
    + [("订单", "web", "k", "succeed"), ("a|b", "web", "k", "fail")]
    + [("flaky", "web", "k", "fail")] * 5
    + [("admin", origin, "k", "succeed") for origin in ("ops", "web", "cron")]
    + [("login", "web", key, "succeed") for key in ("ann", "vip") * 6]
)


class Dashboard(BaseHTTPRequestHandler):
    def do_POST(self):
        path, _, query = self.path.partition("?")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        self.server.heartbeats.put({"path": path} | dict(parse_qsl(f"{query}&{body}")))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"success":true,"code":0,"msg":"success"}')

    def log_message(self, *_):
        pass


class Application:
    """A process that has announced itself to a dashboard of its own."""

    def __init__(self, stack, command_for):
        server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Dashboard))
        server.heartbeats = queue.Queue()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        stack.callback(server.shutdown)
        command = command_for(f"127.0.0.1:{server.server_port}")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
        self.process = stack.enter_context(subprocess.Popen(command, **pipes))
        stack.callback(self.process.kill)
        self.heartbeat = server.heartbeats.get(timeout=DEADLINE_SECONDS)

    def request(self, path, form=None):
        address = self.heartbeat["ip"], int(self.heartbeat["port"])
        connection = HTTPConnection(*address, timeout=DEADLINE_SECONDS)
        if form:
            kind = "application/x-www-form-urlencoded; charset=UTF-8"
            connection.request("POST", path, urlencode(form).encode(), {"Content-Type": kind})
        else:
            connection.request("GET", path)
        with connection.getresponse() as response:
            return response.status, response.read().decode()

    def set_rules(self, kind, rules):
        if kind == "param":
            return self.request("/setParamFlowRules", {"data": json.dumps(rules)})
        return self.request("/setRules", {"type": kind, "data": json.dumps(rules)})

    def rules(self, kind):
        path = "/getParamFlowRules" if kind == "param" else f"/getRules?type={kind}"
        rules = json.loads(self.request(path)[1])
        return sorted(rules, key=lambda rule: (rule.get("resource"), sorted(rule.items())))

    def nodes(self, path):
        """Each resource's figures that do not depend on the moment, and the names of all."""
        steady = "threadNum oneMinutePass oneMinuteBlock oneMinuteException oneMinuteTotal"
        called = {call[0] for call in CALLS}
        return {
            node["resource"]: ([node[name] for name in steady.split()], sorted(node))
            for node in json.loads(self.request(path)[1])
            if node["resource"] in called
        }

    def metric_sums(self, start_ms):
        """Each resource's passed, blocked, completed and failed calls, once all are logged."""
        deadline = time.monotonic() + DEADLINE_SECONDS
        while True:
            query = f"startTime={start_ms}&endTime={start_ms + 600_000}&refetch=false"
            sums = {}
            for line in self.request(f"/metric?{query}")[1].splitlines():
                moment, name, *figures = line.split("|")
                assert int(moment) % 1000 == 0 and len(figures) == 8, line
                if not name.startswith("__"):
                    before = sums.get(name, [0] * 4)
                    sums[name] = [a + int(b) for a, b in zip(before, figures, strict=False)]
            if sum(passed + blocked for passed, blocked, *_ in sums.values()) >= len(CALLS):
                return sums
            assert time.monotonic() < deadline, sums
            time.sleep(0.2)


class Sentinel(Application):
    def __init__(self, stack, folder):
        settings = {"project.name": "shop", "csp.sentinel.log.dir": folder}
        settings |= {"csp.sentinel.heartbeat.client.ip": "127.0.0.1", "file.encoding": "UTF-8"}
        java = ["java", "-XX:TieredStopAtLevel=1", "-cp", CLASSPATH]
        java += [f"-D{name}={value}" for name, value in settings.items()]
        super().__init__(
            stack, lambda url: [*java, f"-Dcsp.sentinel.dashboard.server={url}", "Service"]
        )

    def call(self, *words):
        print(*words, sep="\t", file=self.process.stdin, flush=True)
        answers = (line for line in self.process.stdout if line in ("true\n", "false\n"))
        return next(answers) == "true\n"


class Agent(Application):
    def __init__(self, stack, folder):
        self.engine, self.held = resilience.Engine(text="[]", shared=f"{folder}/segment"), []
        agent = [COMMAND, "agent", "--shared", f"{folder}/segment", "--listen", "0"]
        super().__init__(
            stack, lambda url: [*agent, "--dashboard", url, "--app", "shop", "--allow-edits"]
        )

    def call(self, resource, origin, key, ending):
        try:
            permit = self.engine.guard(resource).enter(origin=origin, key=key)
        except resilience.Rejected:
            return False
        self.held.append(permit)
        if ending != "hold":
            getattr(permit, ending)()
        return True


class Comparison(unittest.TestCase):
    maxDiff = None

    @classmethod
    def setUpClass(cls):
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        stack = cls.enterClassContext(ExitStack())
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        cls.both = Sentinel(stack, folder), Agent(stack, folder)

    def agreed(self, ask):
        theirs, ours = map(ask, self.both)
        self.assertEqual(ours, theirs)
        return ours

    def test_heartbeats(self):
        fields = "path", "app", "app_type", "ip", "v"
        self.agreed(lambda one: [one.heartbeat[name] for name in fields])
        self.agreed(lambda one: sorted(one.heartbeat))

    def test_small_commands(self):
        for path in "/version", "/getRules?type=other", "/getRules", "/nothing", "/metric":
            with self.subTest(path):
                self.agreed(lambda one, path=path: one.request(path))
        self.agreed(lambda one: sorted(json.loads(one.request("/getClusterMode")[1])))

    def test_rules_then_calls(self):
        for kind, rules in RULES.items():
            with self.subTest(kind):
                self.assertEqual(self.agreed(lambda one, kind=kind: one.rules(kind)), [])
                self.agreed(lambda one, kind=kind, rules=rules: one.set_rules(kind, rules))
                self.assertTrue(self.agreed(lambda one, kind=kind: one.rules(kind)))

        # Sentinel never indexes the second in which its first rules opened its metrics log.
        time.sleep(1)
        start_ms = int(time.time() - 1) * 1000
        verdicts = self.agreed(lambda one: [one.call(*call) for call in CALLS])
        self.assertEqual(verdicts.count(False), 12)
        sums = self.agreed(lambda one: one.metric_sums(start_ms))
        self.assertEqual(sums["flaky"], [3, 2, 3, 3])
        for path in "/jsonTree?type=root", "/clusterNode?type=zero", "/clusterNode?type=notZero":
            with self.subTest(path):
                self.assertEqual(len(self.agreed(lambda one, path=path: one.nodes(path))), 7)

        for kind in RULES:
            self.agreed(lambda one, kind=kind: one.set_rules(kind, []))
            self.assertEqual(self.agreed(lambda one, kind=kind: one.rules(kind)), [])
        self.assertTrue(self.agreed(lambda one: one.call(*CALLS[0])))


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
