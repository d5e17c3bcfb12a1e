"""A C, a Go, a Java and a Python process share one segment."""

import tempfile
import time
import unittest

from workers import COMMANDS, Worker, ask_at_once, wait_until

import resilience

RULES = """
limit = [
    {resource = "window", rate = "200000/d"},
    {resource = "bucket", rate = "1/h", burst = 200000},
    {resource = "paced", rate = "1000/s", burst = 10},
]
bulkhead = [{pattern = "seats-.*", max = 10}]
breaker = [{pattern = "fragile-.*", error_count = 4, window = "1h", open_for = "1h"}]
"""


class OneSegment(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.segment = cls.enterClassContext(tempfile.TemporaryDirectory()) + "/segment"
        cls.engine = cls.enterClassContext(resilience.Engine(shared=cls.segment))
        cls.engine.load_text(RULES)
        cls.workers = [cls.enterClassContext(Worker(name, cls.segment)) for name in COMMANDS]
        ask_at_once(cls.workers, "reason", "warm-up")

    def reasons(self, resource):
        return {worker.ask("reason", resource) for worker in self.workers}

    def test_together_they_get_exactly_the_limit(self):
        for resource in ("window", "bucket"):
            admitted = ask_at_once(self.workers, "try", resource, 1000)
            self.assertEqual(admitted, [1000] * 4)
            while any(raced := ask_at_once(self.workers, "try", resource, 30000)):
                admitted += raced
            self.assertEqual(sum(admitted), 200000)
            self.assertEqual(self.engine.guard(resource).stats().admitted, 200000)
            self.assertEqual(self.reasons(resource), {"limit"})

    def test_a_bucket_that_refills_is_never_overdrawn(self):
        start = time.monotonic()
        admitted = sum(ask_at_once(self.workers, "spin", "paced", 300))
        self.assertLessEqual(admitted, 10 + 1000 * (time.monotonic() - start))
        self.assertGreater(admitted, 10)

    def test_failures_in_one_open_the_breaker_in_all(self):
        for worker in self.workers:
            resource = f"fragile-{worker.language}"
            self.assertEqual(worker.ask("fail", resource, 3), 3)
            self.assertEqual(self.reasons(resource), {"pass"})
            self.assertEqual(worker.ask("fail", resource, 3), 1)
            self.assertEqual(self.reasons(resource), {"breaker"})

    def test_failures_in_each_add_up(self):
        self.assertEqual(ask_at_once(self.workers, "fail", "fragile-all", 1), [1] * 4)
        self.assertEqual(self.reasons("fragile-all"), {"breaker"})

    def test_a_reload_reaches_all(self):
        self.assertEqual(self.reasons("later"), {"pass"})
        self.engine.load_text('access = [{resource = "later", allow = ["ops"]}]', source="operator")
        self.assertEqual(self.reasons("later"), {"access"})

    def test_the_permits_of_a_killed_process_come_back_once(self):
        for language in COMMANDS:
            with self.subTest(language), Worker(language, self.segment) as victim:
                resource = f"seats-{language}"
                self.assertEqual(ask_at_once(self.workers, "hold", resource, 1), [1] * 4)
                self.assertEqual(victim.ask("hold", resource, 10), 6)
                self.assertEqual(self.reasons(resource), {"bulkhead"})
                victim.kill()
                wait_until(lambda resource=resource: self.reasons(resource) == {"pass"})
                self.assertEqual(sum(ask_at_once(self.workers, "hold", resource, 10)), 6)
                self.assertEqual(self.engine.guard(resource).stats().recovered, 6)


if __name__ == "__main__":
    unittest.main()
