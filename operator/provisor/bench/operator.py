"""Measure the live operator in a sandbox: how soon a burst of pods runs, and what that costs the operator."""

import tempfile
import time
from http.client import HTTPConnection
from pathlib import Path

import psutil
from prometheus_client.parser import text_string_to_metric_families

from provisor.kube import Body, Mirror, Watcher, kinds
from provisor.model import keys
from provisor.model.values import Value
from provisor.sandbox.cluster import PROVISOR, Sandbox, listen_flags
from provisor.sandbox.processes import Process, free_port, wait_until

MOST_MEBIBYTES = 600
MOST_CPU_GROWTH = 1.5  # of the CPU time per pod, from the smallest case to the largest

_REPLICAS = 50
_SIZES = (("250m", "512Mi"), ("500m", "1Gi"), ("1", "2Gi"), ("500m", "3Gi"), ("2", "3Gi"))
_TIMEOUT_SECONDS = 1800.0
_QUIET_SECONDS = 3.0


class Result(Value, frozen=True, rename="camel"):
    """Times count from the first Deployment. CPU and requests go on until the operator is at rest."""

    pods: int
    machines: int
    cost_per_hour: float
    last_machine_seconds: float
    last_running_seconds: float
    cpu_seconds: float
    api_requests: int
    solves: int
    peak_mebibytes: int


def shortfalls(results: list[Result]) -> list[str]:
    missed = [
        f"{each.pods} pods took {each.peak_mebibytes} MiB, above {MOST_MEBIBYTES}"
        for each in results
        if each.peak_mebibytes > MOST_MEBIBYTES
    ]
    small, large = min(results, key=lambda each: each.pods), max(results, key=lambda each: each.pods)
    times = large.pods / small.pods
    if large.cpu_seconds > MOST_CPU_GROWTH * times * small.cpu_seconds:
        missed.append(
            f"{times:g} times the pods took {large.cpu_seconds / small.cpu_seconds:.1f} times the CPU"
        )
    return missed


def measure(pods: int) -> Result:
    """Start a sandbox of its own, and create that many pods in Deployments on an empty cluster."""
    with tempfile.TemporaryDirectory(prefix="provisor-bench-") as folder, Sandbox(Path(folder)) as sandbox:
        sandbox.start_provisor(operator=False)
        operator, client = _Operator(sandbox), sandbox.client
        client.create(kinds.PROVISIONER, {"metadata": {"name": "general"}, "spec": {}})
        client.create(kinds.DAEMON_SET, _workload("agent", "100m", "128Mi"))
        operator.wait_for_rest()
        created: dict[int, float] = {}
        machines: Mirror = Mirror(lambda: created.setdefault(len(machines.items()), time.monotonic()))
        watcher = Watcher(client, kinds.MACHINE, machines)
        watcher.start()
        counts, cpu, began = operator.counts(), operator.cpu_seconds(), time.monotonic()
        for index, first in enumerate(range(0, pods, _REPLICAS)):
            client.create(kinds.DEPLOYMENT, _service(index, min(_REPLICAS, pods - first)))

        def all_run() -> bool:
            time.sleep(0.4)
            operator.note_memory()
            return (
                sum(each["status"].get("readyReplicas", 0) for each in client.list(kinds.DEPLOYMENT)) == pods
            )

        wait_until(all_run, operator.process, sandbox.servers.values(), _TIMEOUT_SECONDS)
        running = time.monotonic()
        later = operator.wait_for_rest()
        watcher.stop()
        return Result(
            pods,
            len(machines.items()),
            round(later["cluster_cost_per_hour"], 6),
            round(created[max(created)] - began, 1),
            round(running - began, 1),
            round(operator.cpu_seconds() - cpu, 2),
            int(later["api_requests_total"] - counts["api_requests_total"]),
            int(later["solves_total"] - counts["solves_total"]),
            operator.peak_bytes >> 20,
        )


class _Operator:
    def __init__(self, sandbox: Sandbox) -> None:
        self._port = free_port()
        self.process: Process = sandbox.spawn("operator", [*PROVISOR, "run", *listen_flags(self._port)])
        sandbox.wait_for_operator(self.process, self._port)
        self._usage = psutil.Process(self.process.pid)
        self.peak_bytes = 0

    def cpu_seconds(self) -> float:
        times = self._usage.cpu_times()
        return times.user + times.system

    def note_memory(self) -> None:
        self.peak_bytes = max(self.peak_bytes, self._usage.memory_info().rss)

    def counts(self) -> dict[str, float]:
        """Each metric summed over its labels, and `writes`: those to anything but the Lease."""
        connection = HTTPConnection("127.0.0.1", self._port, timeout=60)
        try:
            connection.request("GET", "/metrics")
            text = connection.getresponse().read().decode()
        finally:
            connection.close()
        sums = {"writes": 0.0}
        for sample in (each for family in text_string_to_metric_families(text) for each in family.samples):
            name = sample.name.removeprefix("provisor_")
            sums[name] = sums.get(name, 0) + sample.value
            if sample.labels.get("verb") in ("create", "patch", "delete"):
                sums["writes"] += sample.value
        return sums

    def wait_for_rest(self) -> dict[str, float]:
        before = None
        while (counts := self.counts())["writes"] != before or not counts["decisions_total"]:
            before = counts["writes"]
            self.note_memory()
            time.sleep(_QUIET_SECONDS)
        return counts


def _workload(name: str, cpu: str, memory: str) -> Body:
    container = {"name": "main", "image": "app", "resources": {"requests": {"cpu": cpu, "memory": memory}}}
    template = {"metadata": {"labels": {"app": name}}, "spec": {"containers": [container]}}
    return {
        "metadata": {"name": name},
        "spec": {"selector": {"matchLabels": {"app": name}}, "template": template},
    }


def _service(index: int, replicas: int) -> Body:
    """Five sizes in turn, and every other service spread over the zones."""
    body = _workload(f"service-{index}", *_SIZES[index % len(_SIZES)])
    body["spec"]["replicas"] = replicas
    if index % 2:
        rule = {"maxSkew": 1, "topologyKey": keys.ZONE, "whenUnsatisfiable": "DoNotSchedule"}
        spread = {**rule, "labelSelector": body["spec"]["selector"]}
        body["spec"]["template"]["spec"]["topologySpreadConstraints"] = [spread]
    return body
