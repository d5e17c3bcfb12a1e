"""Releases that overlap behind one socket, under steady traffic, while workers are recycled."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import pytest
from support import WAIT_SECONDS, eventually, get

from resilience import Engine, Rule


class Host:
    def __init__(self, folder, options):
        self.folder, self.options, self.servers = folder, options, {}
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.answers, self.is_over = [], threading.Event()
        self.traffic = threading.Thread(target=self._call)

    def _call(self):
        while not self.is_over.wait(0.005):
            status, body = get(self.listener.getsockname()[1], "/")
            assert status == 200, body
            self.answers.append(json.loads(body))

    def _end_traffic(self):
        self.is_over.set()
        if self.traffic.ident is not None:
            self.traffic.join()

    def start(self, release, environment=os.environ, **seats):
        """Returns once several generations of the release's workers have answered."""
        folder = self.folder / release
        folder.mkdir(exist_ok=True)
        shutil.copy(Path(__file__).with_name("service.py"), folder)
        rules = [Rule("bulkhead", resource=name, max=seats[name], per="key") for name in seats]
        (folder / "rules.toml").write_text(Engine(rules).rules_text())
        descriptor = self.listener.fileno()
        options = f"--bind fd://{descriptor} --no-control-socket --workers 2 --max-requests 5"
        with (folder / "log").open("a") as log:
            self.servers[release] = subprocess.Popen(
                [sys.executable, "-m", "gunicorn", *options.split(), *self.options, "service:app"],
                cwd=folder,
                env={**environment, "SEGMENT": str(self.folder / "segment")},
                pass_fds=[descriptor],
                stderr=log,
                start_new_session=True,
            )
        if self.traffic.ident is None:
            self.traffic.start()
        self.seats_seen()

    def stop(self, release):
        server = self.servers.pop(release)
        if not self.servers:
            self._end_traffic()
        server.terminate()
        assert server.wait(WAIT_SECONDS) == 0
        assert "Traceback" not in self.log(release)

    def log(self, release):
        return (self.folder / release / "log").read_text()

    def seats_seen(self):
        """What each release's requests find, while its workers are recycled."""
        # The request that is under way began earlier.
        first = len(self.answers) + 1

        def answers(release):
            assert self.servers[release].poll() is None, self.log(release)
            return [answer for answer in self.answers[first:] if answer[0] == release]

        def are_recycled():
            return all(len({pid for _, pid, _ in answers(name)}) >= 4 for name in self.servers)

        eventually(are_recycled)
        return {release: [seats for *_, seats in answers(release)] for release in self.servers}

    def assert_seats(self, **expected):
        """Waits until the release's workers find these seats, which must then stay so."""
        for release, seats in expected.items():
            wanted = [release, seats]
            eventually(lambda wanted=wanted: self.answers[-1][::2] == wanted)
        found = self.seats_seen()
        for release, seats in expected.items():
            assert [other for other in found[release] if other != seats] == []

    def close(self):
        self._end_traffic()
        for server in self.servers.values():
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
            server.wait()
        self.listener.close()


@pytest.fixture
def host(request, tmp_path):
    host = Host(tmp_path, request.param)
    yield host
    host.close()


SERVERS = {"plain": [], "preload": ["--preload"], "one worker": ["--workers", "1"]}


@pytest.mark.parametrize("host", SERVERS.values(), ids=list(SERVERS), indirect=True)
def test_a_rolling_release_and_its_rollback(host):
    host.start("one", a=1, c=1)
    host.start("two", a=2, b=2)
    both = {"a": 2, "b": 2, "c": 1}
    host.assert_seats(one=both, two=both)
    host.stop("one")
    host.assert_seats(two={"a": 2, "b": 2})
    host.start("one", a=1, c=1)
    host.assert_seats(one=both, two=both)
    host.stop("two")
    host.assert_seats(one={"a": 1, "c": 1})
    host.stop("one")


@pytest.mark.parametrize("host", [[]], ids=["plain"], indirect=True)
def test_an_upgrade_of_the_library_and_its_rollback(host, version_0_1):
    host.start("old", version_0_1, a=1)
    oncall = "engine.load([Rule('bulkhead', resource='c', max=3, per='key')], 'oncall')"
    program = f"from resilience import *; engine = Engine(shared='./segment'); {oncall}"
    subprocess.run([sys.executable, "-c", program], cwd=host.folder, env=version_0_1, check=True)
    host.assert_seats(old={"a": 1, "c": 3})
    host.start("new", a=2)
    host.assert_seats(new={"a": 2, "c": 3})
    assert {seats["a"] for seats in host.seats_seen()["old"]} == {1}
    eventually(lambda: "will not share" in host.log("old"))
    host.stop("old")
    host.assert_seats(new={"a": 2, "c": 3})
    host.start("old", version_0_1, a=1)
    host.stop("new")
    host.assert_seats(old={"a": 1})
    host.stop("old")
