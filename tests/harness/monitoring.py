"""Asking a server as a monitor does."""

import json
import time
import urllib.error
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def get(server, path, port="metrics"):
    try:
        answer = _DIRECT.open(f"http://127.0.0.1:{server.endpoints[port]}{path}", timeout=30)
    except urllib.error.HTTPError as refusal:
        answer = refusal
    with answer:
        return answer.status, answer.read().decode()


def readiness(server, port="metrics"):
    """The status, and the checks that fail."""
    status, body = get(server, "/readyz", port)
    return status, {name for name, is_well in json.loads(body).items() if not is_well} - {"ready"}


class Metrics:
    """One scrape. Calling it sums the series that have those labels."""

    def __init__(self, server):
        status, self.text = get(server, "/metrics")
        assert status == 200
        families = text_string_to_metric_families(self.text)
        self.samples = [sample for family in families for sample in family.samples]

    def __call__(self, name, **labels):
        found = [
            each.value
            for each in self.samples
            if each.name == f"jmapd_{name}" and labels.items() <= each.labels.items()
        ]
        assert found, (name, labels)
        return sum(found)

    def by(self, name, label):
        return {each.labels[label]: each.value for each in self.samples if each.name == name}


def until(condition):
    """Wait for what happens with nobody being told. The test's own timeout bounds it."""
    while not (outcome := condition()):
        time.sleep(0.05)
    return outcome
