import pytest
from msgspec.structs import replace

from provisor.controller.applier import Applier
from provisor.controller.metrics import Metrics
from provisor.kube import Conflict, Forbidden, Invalid, NotFound, TooManyRequests, Unknown
from provisor.model.actions import CreateMachine, DeletePod, EvictPod
from provisor.model.pods import Owner
from provisor.model.writes import Answer, Result
from tests.builders import machine, pod


def apply(write, *writes, leading=True):
    applier = Applier(write, lambda: leading)
    try:
        return applier.apply(writes)
    finally:
        applier.close()


@pytest.mark.parametrize(
    ("error", "result"),
    [
        (Conflict("changed"), Result.STALE),
        (NotFound("gone"), Result.STALE),
        (TooManyRequests("budget"), Result.THROTTLED),
        (Forbidden("no"), Result.REFUSED),
        (Invalid("no"), Result.REFUSED),
        (Unknown("timed out"), Result.UNKNOWN),
        (ValueError("our own bug"), Result.UNKNOWN),
    ],
)
def test_a_failure_is_told_apart_and_stops_no_other_write(error, result):
    bad, good = EvictPod(pod("bad")), EvictPod(pod("good"))

    def write(action):
        if action == bad:
            raise error

    failed, done = apply(write, bad, good)
    assert (failed.result, done) == (result, Answer(good, Result.DONE)) and str(error) in failed.message


def test_a_replica_that_no_longer_leads_writes_nothing():
    sent = []
    answers = apply(sent.append, CreateMachine(machine("m")), EvictPod(pod()), leading=False)
    assert not sent and {answer.result for answer in answers} == {Result.UNSENT}


@pytest.mark.parametrize(
    ("deletion", "forced"),
    [
        (DeletePod(pod(node="out-of-time"), 10), 1),
        (DeletePod(pod(node="terminated"), 0), 0),
        (DeletePod(replace(pod(node="out-of-time"), owner=Owner("DaemonSet", "agent")), 10), 0),
    ],
)
def test_only_a_pod_that_is_deleted_past_its_guards_counts_as_forced(deletion, forced):
    metrics = Metrics()
    metrics.answered(Answer(deletion, Result.DONE))
    assert metrics.registry.get_sample_value("provisor_evictions_total", {"result": "forced"}) == forced
