"""The client, the watcher and leader election against the real API server."""

import threading
import time

import pytest
import yaml

from provisor.kube import (
    AlreadyExists,
    Client,
    Conflict,
    Elector,
    Forbidden,
    Invalid,
    Kind,
    Mirror,
    NotFound,
    TooManyRequests,
    Unauthorized,
    Unknown,
    Watcher,
    kinds,
)
from provisor.kube import client as client_module
from provisor.kube import watch as watch_module
from tests.e2e.harness import pod, stays, wait_for

WIDGET = Kind("example.test", "v1", "widgets", "Widget", False)
WIDGET_CRD = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.test}
spec:
  group: example.test
  scope: Cluster
  names: {plural: widgets, kind: Widget}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
"""


def note(name, **labels):
    return {"metadata": {"name": name, "namespace": "default", "labels": labels}}


def names(bodies):
    return sorted(body["metadata"]["name"] for body in bodies)


@pytest.fixture
def started():
    """Start watchers and electors, and stop them after the test."""
    things = []

    def start(thing):
        things.append(thing)
        thing.start()
        return thing

    yield start
    for thing in things:
        thing.stop()


def test_refusals_are_told_apart(cluster):
    client = cluster.client
    first = client.create(kinds.CONFIG_MAP, note("a"))
    client.patch(kinds.CONFIG_MAP, "a", {"data": {"k": "v"}}, "default")
    with pytest.raises(AlreadyExists):
        client.create(kinds.CONFIG_MAP, note("a"))
    with pytest.raises(Conflict):
        client.replace(kinds.CONFIG_MAP, first)
    with pytest.raises(Conflict):
        client.delete(kinds.CONFIG_MAP, "a", "default", uid="another")
    with pytest.raises(Invalid):
        client.patch(kinds.CONFIG_MAP, "a", [{"op": "test", "path": "/data/k", "value": "w"}], "default")
    with pytest.raises(NotFound, match="cannot get configmaps default/b"):
        client.get(kinds.CONFIG_MAP, "b", "default")
    assert client.delete(kinds.CONFIG_MAP, "a", "default", uid=first["metadata"]["uid"])
    assert not client.delete(kinds.CONFIG_MAP, "a", "default")


def test_a_list_has_every_page_and_obeys_selectors(cluster, monkeypatch):
    monkeypatch.setattr(client_module, "_PAGE_SIZE", 2)
    for name in "abcde":
        cluster.client.create(kinds.CONFIG_MAP, note(name, vowel=str(name in "ae")))
    assert names(cluster.client.list(kinds.CONFIG_MAP, "default")) == list("abcde")
    assert names(cluster.client.list(kinds.CONFIG_MAP, labels="vowel=False")) == list("bcd")
    assert cluster.client.list(kinds.CONFIG_MAP, fields="metadata.name=c")[0]["kind"] == "ConfigMap"


def test_an_eviction_respects_a_disruption_budget(cluster):
    client = cluster.client
    cluster.apply(pod("web", labels={"app": "web"}))
    running = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    client.patch(kinds.POD, "web", {"status": running}, "default", subresource="status")
    budget = {"minAvailable": 1, "selector": {"matchLabels": {"app": "web"}}}
    client.create(kinds.POD_DISRUPTION_BUDGET, {**note("web"), "spec": budget})
    with pytest.raises(TooManyRequests):
        client.evict("web", "default")
    client.delete(kinds.POD_DISRUPTION_BUDGET, "web", "default")
    assert client.evict("web", "default")
    assert not client.evict("web", "default")


def test_a_rotated_token_file_is_read_again(cluster):
    config = yaml.safe_load(cluster.kubeconfig.read_text())
    token_file, path = cluster.dir / "token", cluster.dir / "config"
    config["users"][0]["user"] = {"tokenFile": str(token_file)}
    path.write_text(yaml.safe_dump(config))
    token_file.write_text("expired")
    client = Client.connect(path)
    with pytest.raises(Unauthorized):
        client.list(kinds.NODE)
    token_file.write_text(cluster.kubectl("create", "token", "default"))
    with pytest.raises(Forbidden, match="system:serviceaccount:default:default"):
        client.list(kinds.NODE)
    assert client.credentials().token == token_file.read_text().strip()
    assert client.credentials().token not in repr(client.credentials())


def test_a_watch_that_ends_resumes_without_another_list(cluster, started, monkeypatch):
    monkeypatch.setattr(watch_module, "_WATCH_SECONDS", (1, 1))
    client, mirror = Client.connect(cluster.kubeconfig), Mirror()
    cluster.client.create(kinds.CONFIG_MAP, note("a"))
    watcher = started(Watcher(client, kinds.CONFIG_MAP, mirror, namespace="default"))
    assert watcher.wait_synced(30) and names(mirror.items()) == ["a"]
    wait_for(lambda: client.requests["watch", "configmaps"] > 1, "a second watch")
    cluster.client.create(kinds.CONFIG_MAP, note("b"))
    cluster.client.delete(kinds.CONFIG_MAP, "a", "default")
    wait_for(lambda: names(mirror.items()) == ["b"], "both changes")
    assert client.requests["list", "configmaps"] == 1
    watcher.stop()
    assert not watcher.synced


def test_a_dispensable_kind_is_empty_until_it_may_be_listed_and_never_again(cluster, started, monkeypatch):
    client, mirror, allowed = Client.connect(cluster.kubeconfig), Mirror(), []
    cluster.client.create(kinds.CONFIG_MAP, note("a"))
    list_raw = client.list_raw

    def guarded(*args, **fields):
        if not allowed:
            raise Forbidden("may not list", 403)
        return list_raw(*args, **fields)

    monkeypatch.setattr(client, "list_raw", guarded)
    watcher = started(
        Watcher(client, kinds.CONFIG_MAP, mirror, namespace="default", dispensable=True, recheck=0.1)
    )
    assert watcher.wait_synced(30) and not mirror.items()
    allowed.append(True)
    wait_for(mirror.items, "the listing")
    allowed.clear()
    with pytest.raises(Forbidden):
        watcher._list()
    assert names(mirror.items()) == ["a"]


def test_a_fault_in_the_sink_loses_no_change(cluster, started):
    class Flaky(Mirror):
        def remove(self, item):
            raise RuntimeError("the deletion is dropped")

    mirror = Flaky()
    cluster.client.create(kinds.CONFIG_MAP, note("a"))
    assert started(Watcher(cluster.client, kinds.CONFIG_MAP, mirror, namespace="default")).wait_synced(30)
    cluster.client.delete(kinds.CONFIG_MAP, "a", "default")
    wait_for(lambda: not mirror.items(), "a fresh list to repair the mirror")


def test_an_optional_kind_is_empty_until_its_crd_arrives(cluster, started):
    mirror = Mirror()
    required = started(Watcher(cluster.client, WIDGET, Mirror()))
    assert started(Watcher(cluster.client, WIDGET, mirror, optional=True, recheck=0.2)).wait_synced(30)
    assert wait_for(lambda: required.error) and not required.synced
    assert not cluster.client.serves(WIDGET)
    cluster.apply(WIDGET_CRD, {"apiVersion": "example.test/v1", "kind": "Widget", "metadata": {"name": "w"}})
    wait_for(lambda: mirror.get("w"), "the widget")
    assert cluster.client.serves(WIDGET)


def test_watcher_and_leader_stand_down_during_an_outage_and_then_go_on(cluster, started):
    mirror = Mirror()
    cluster.client.create(kinds.CONFIG_MAP, note("a"))
    watcher = started(Watcher(cluster.client, kinds.CONFIG_MAP, mirror, namespace="default"))
    leader = started(Elector(cluster.client, "lead", "default", "one", duration=2, retry=0.2))
    wait_for(lambda: watcher.synced and leader.holds(), "both to start")

    cluster.stop_api_server()
    wait_for(lambda: not watcher.synced and not leader.holds(), "both to notice")
    with pytest.raises(Unknown, match="no answer from"):
        cluster.client.create(kinds.CONFIG_MAP, note("b"))
    cluster.start_api_server()
    cluster.client.delete(kinds.CONFIG_MAP, "a", "default")

    wait_for(lambda: watcher.synced and not mirror.items() and leader.holds(), "both to recover")
    assert not leader.lost.is_set()


class Partitioned:
    """A client whose requests can be cut off."""

    def __init__(self, client):
        self.cut = threading.Event()
        self._client = client

    def within(self, seconds):
        return self

    def __getattr__(self, name):
        if self.cut.is_set():
            raise Unknown("partitioned")
        return getattr(self._client, name)


def test_a_leader_stops_holding_before_its_successor_starts(cluster, started):
    link = Partitioned(cluster.client)
    old = started(Elector(link, "lead", "default", "old", duration=3, retry=0.1))
    assert old.wait_elected(30)
    new = started(Elector(cluster.client, "lead", "default", "new", duration=3, retry=0.1))
    stays(lambda: not new.holds(), "the second replica to wait", seconds=0.5)

    link.cut.set()
    cut_at = time.monotonic()
    assert new.wait_elected(30) and not old.holds()
    assert time.monotonic() - cut_at > 1
    link.cut.clear()
    assert old.lost.wait(30) and not old.holds()


def test_of_many_candidates_one_leads_and_a_release_hands_over_at_once(cluster, started):
    electors = [
        started(Elector(cluster.client, "lead", "default", name, duration=600, retry=0.1)) for name in "abcd"
    ]
    wait_for(lambda: any(each.holds() for each in electors), "a leader")
    stays(lambda: sum(each.holds() for each in electors) == 1, "one leader", seconds=0.5)
    first = next(each for each in electors if each.holds())
    first.stop()
    assert wait_for(lambda: [each for each in electors if each.holds()], "a successor") != [first]
