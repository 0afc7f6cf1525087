import codecs
import copy
import gzip
import json
import random

import pytest

from provisor.api.files import documents, load, load_catalog, loading, workloads
from provisor.api.files.yaml_files import read_yaml, write_yaml
from provisor.model import keys
from provisor.model.errors import InvalidInput
from tests.api.samples import STORED, catalog, container, manifest, node, pod, provisioner, save, workload
from tests.api.test_karpenter import NODE_CLASS, NODE_POOL, OLD

PODS = [pod("a"), pod("b", "500m", meta={"labels": {"city": "Zürich"}})]
YAML = write_yaml(PODS)


@pytest.fixture
def loaded(tmp_path):
    def loaded(*items):
        if isinstance(items[0], bytes):
            (tmp_path / "input").write_bytes(items[0])
            return load([tmp_path / "input"])
        return load([save(tmp_path, *items)])

    return loaded


@pytest.fixture
def pending(loaded):
    return lambda *items: [each for each in loaded(*items).snapshot.pods if not each.node]


@pytest.mark.parametrize(
    "data",
    [
        YAML.encode(),
        YAML.replace("\n", "\r\n").encode(),
        YAML.encode("utf-8-sig"),
        YAML.replace("\n", "\r\n").encode("utf-16"),
        codecs.BOM_UTF16_BE + YAML.encode("utf-16-be"),
        f"---\n# Source: empty.yaml\n---\nnull\n---\n{YAML}...\n---\n".encode(),
        write_yaml([{"apiVersion": "v1", "items": PODS, "kind": "List"}]).encode(),
        json.dumps(PODS).encode("utf-16"),
        "\n".join(map(json.dumps, PODS)).encode(),
        "\n---\n".join(map(json.dumps, PODS)).encode(),
        json.dumps(
            {"apiVersion": "v1", "kind": "PodList", "items": [each | {"kind": None} for each in PODS]}
        ).encode(),
        b"---\n".join(write_yaml([each]).encode("utf-8-sig") for each in PODS),
        b"".join(f"{json.dumps(each)}\n".encode("utf-8-sig") for each in PODS),
        f"Pulled: example.com/charts/web:1.0.0\nDigest: sha256:0a1b\n---\n{YAML}".encode(),
    ],
    ids=range(14),
)
def test_files_read_the_same_however_they_were_saved(loaded, data):
    assert loaded(data).snapshot == loaded(*PODS).snapshot


def test_scalars_and_merges_are_typed_as_kubectl_types_them():
    scalars = b"a: [1e3, 010, 0x1F, 1_000, 1:30, 2026-01-01, on, ~, '1', !!str 2, y]\n"
    [(_, raw)] = read_yaml(scalars + b"b: &b {c: 1}\nd: {<<: *b, 2: 3}")
    assert json.loads(raw) == {
        "a": [1000, 8, 31, 1000, "1:30", "2026-01-01", True, None, "1", "2", "y"],
        "b": {"c": 1},
        "d": {"c": 1, "2": 3},
    }


def test_written_yaml_keeps_text_as_text():
    document = {"texts": ["1e3", "y", "010", "no", "", "a: b", "two\nlines", "0o7"], "number": 0.00001}
    assert [json.loads(raw) for _, raw in read_yaml(write_yaml([document]).encode())] == [document]


LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 30))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "it holds no objects"),
        ("kind: Pod\n\tname: a", "line 2, column 1: it is not valid YAML"),
        ('{"kind": "List", "items": [', "it is not valid JSON: Expecting value at line 1"),
        ("NAME READY\nweb 1/1", "line 1: it is not a Kubernetes object"),
        ("apiVersion: v1\nmetadata: {}", "line 1: kind: it is missing"),
        (YAML.replace("---\n", ""), "one document has two kinds"),
        ("kind: Pod\nmetadata: {name: {{ .Values.name }}}", "render the template first"),
        ("a: 1\n{{- if .Values.on }}\nkind: Pod", "render the template first"),
        (json.dumps(pod(cpu=True)), "requests.cpu: true is not a quantity"),
        (json.dumps(pod(priority=2**70)), "spec.priority: it is out of range"),
        (
            json.dumps(manifest("PriorityClass", api="scheduling.k8s.io/v1", value=2**31)),
            "value: it is out of range",
        ),
        ("a: \x00", "it is not YAML text"),
        (json.dumps(provisioner(limits={"costPerHour": float("nan")})), "'NaN' is not an amount of money"),
        (json.dumps(pod() | {"kind": "pods"}), "kind: 'pods' is unknown; write Pod"),
        (json.dumps(workload("Deployment") | {"apiVersion": "v1"}), "'v1' has no Deployment; use apps/v1"),
        (json.dumps(pod("two\nlines", "x")), "'Pod/default/two\\nlines': spec"),
        ("a: &a [*a]", "no finished anchor"),
        (LAUGHS, "its aliases stand for more than 10,000,000 values"),
        ("a: " + "[" * 100_000, "nested more than 200 levels"),
        ('{"a":' * 100_000, "nested more than 200 levels"),
        (json.dumps(pod(cpu="x")), "Pod/default/one: spec.containers[0].resources.requests.cpu: 'x' is not"),
        (json.dumps(provisioner(weight=-1)), "Provisioner/one: spec.weight: -1 is not allowed"),
        (json.dumps(provisioner() | {"kind": "Provisoner"}), "kind: 'Provisoner' is unknown"),
        (json.dumps(provisioner() | {"apiVersion": "provisor.dev/v9"}), "use provisor.dev/v1alpha1"),
        (
            json.dumps(workload("Job", template={"cpu": "x"})),
            "Job/default/web: spec.template.spec.containers[0]",
        ),
        (json.dumps(workload("Deployment", replicas=10**9)), "the limit is 500,000"),
    ],
    ids=lambda each: each[:20],
)
def test_bad_input_gets_one_message_with_its_place(loaded, text, message):
    with pytest.raises(InvalidInput) as caught:
        loaded(text.encode())
    assert caught.value.file.endswith("input")
    assert message in str(caught.value)


def test_paths_and_archives_that_cannot_be_read(loaded, tmp_path):
    with pytest.raises(InvalidInput, match="it cannot be read"):
        load(["x" * 5000])
    with pytest.raises(InvalidInput, match="it is compressed"):
        loaded(gzip.compress(YAML.encode()))
    save(tmp_path, *PODS)
    (tmp_path / "old.yaml").mkdir()
    (tmp_path / "._input.json").write_bytes(b"\0\5\26\7")
    assert len(load([tmp_path]).snapshot.pods) == 2


def test_limits_on_size_pods_and_nodes(loaded, monkeypatch, tmp_path):
    with (tmp_path / "huge").open("wb") as huge:
        huge.truncate(documents.MOST_BYTES + 1)
    with pytest.raises(InvalidInput, match="larger than the limit of 2 GiB"):
        load([tmp_path / "huge"])
    (tmp_path / "huge").unlink()
    monkeypatch.setattr(workloads, "MOST_PODS", 1)
    monkeypatch.setattr(loading, "MOST_NODES", 1)
    for items in (PODS, [node("a"), node("b")]):
        with pytest.raises(InvalidInput, match="the limit is 1;"):
            loaded(*items)


def slots(value):
    for key in (
        list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    ):
        yield value, key
        yield from slots(value[key])


def test_no_wrong_value_anywhere_gives_a_traceback(loaded):
    claims = [{"metadata": {"name": "data"}, "spec": {"storageClassName": "fast"}}]
    volumes = [{"name": "v", "ephemeral": {"volumeClaimTemplate": claims[0]}}]
    stateful = workload("StatefulSet", volumeClaimTemplates=claims, template={"volumes": volumes})
    inputs = [
        [NODE_POOL, NODE_CLASS],
        [OLD],
        [stateful],
        [catalog(2)],
        [node(), pod(volumes=volumes)],
        STORED,
    ]
    rng, refused = random.Random(1), 0
    for _ in range(600):
        items = copy.deepcopy(rng.choice(inputs))
        holder, key = rng.choice(list(slots(items)))
        holder[key] = rng.choice([None, "", "x", -1, 1.5, 10**30, True, [], [[]], [1], {}, {"a": {}}])
        try:
            loaded(*items)
        except InvalidInput:
            refused += 1
    assert 100 < refused < 600


def test_a_folder_and_the_later_of_two_objects(tmp_path):
    save(tmp_path, pod(cpu="1"), catalog(2), name="1.json")
    save(tmp_path, pod(cpu="2"), name="2.json")
    (tmp_path / "README.md").write_text("Not a manifest.")
    assert [each.spec.requests["cpu"] for each in load([tmp_path]).snapshot.pods] == [2000]
    with pytest.raises(InvalidInput, match="it holds no Catalog"):
        load_catalog(tmp_path / "2.json")


def test_what_is_assumed_or_left_out_is_said(loaded):
    notices = loaded(pod(priorityClassName="high"), pod("lost", nodeName="gone"), manifest("Service")).notices
    assert all(
        word in " ".join(notices) for word in ("made up", "no Provisioner", "1 Service", "/high", "bound to")
    )
    assert loaded(pod(), provisioner(), catalog()).notices == ()


def test_suspended_jobs_and_nodes_of_absent_provisioners_are_noted(loaded):
    ours = [node(name, labels={keys.PROVISIONER: name}) for name in ("here", "absent")]
    jobs = [workload("Job", "queued", suspend=True), workload("Job", "running")]
    suspended, foreign = loaded(catalog(), provisioner("here"), *ours, *jobs).notices
    assert suspended == "suspended Jobs stand for no pods: default/queued"
    assert foreign.endswith("Provisioners are not in the input: absent")


def test_only_a_pod_that_no_server_has_seen_gets_defaults(pending):
    limits = manifest("LimitRange", spec={"limits": [{"type": "Container", "defaultRequest": {"cpu": "2"}}]})
    bare = {"containers": [container()]}
    pods = pending(pod("new", **bare), pod("stored", meta={"uid": "u"}, **bare), limits)
    assert [(each.spec.requests["cpu"], each.unschedulable) for each in pods] == [(2000, True), (0, True)]


def owned(name, kind, owner, **fields):
    meta = {"labels": {"app": "web"}, "ownerReferences": [{"kind": kind, "name": owner, "controller": True}]}
    return pod(name, meta=meta, nodeName="n", **fields)


def test_a_deployment_stands_only_for_the_pods_that_are_lacking(pending):
    parent = {"ownerReferences": [{"kind": "Deployment", "name": "web", "controller": True}]}
    pods = pending(
        workload("Deployment", replicas=4),
        workload("ReplicaSet", "web-5d9", parent, replicas=4),
        owned("web-5d9-a", "ReplicaSet", "web-5d9"),
        owned("web-5d9-b", "ReplicaSet", "web-5d9", status={"phase": "Failed"}),
        owned("another", "ReplicaSet", "web-api-77c"),
        pod("web-0", meta={"labels": {"app": "web"}}, nodeName="n"),
    )
    assert [each.name for each in pods] == ["web-1", "web-2"]
    assert "pod-template-hash" in pods[0].labels


def test_a_stateful_set_fills_its_ordinals_and_keeps_their_volumes(pending):
    first, third = pending(
        workload("StatefulSet", replicas=3, volumeClaimTemplates=[{"metadata": {"name": "data"}}]),
        owned("web-1", "StatefulSet", "web"),
        manifest("PersistentVolumeClaim", "data-web-0", spec={"volumeName": "pv"}),
        manifest("PersistentVolume", "pv", meta={"labels": {keys.ZONE: "b"}}),
    )
    assert (first.name, first.volumes[0].terms[0].labels[0].values) == ("web-0", ("b",))
    assert (third.claims, third.problem, third.volumes[0].terms) == (("data-web-2",), "", ())


@pytest.mark.parametrize(
    ("fields", "count"),
    [
        ({}, 1),
        ({"parallelism": 5, "completions": 3}, 3),
        ({"parallelism": 5, "completions": 9, "status": {"succeeded": 7}}, 2),
        ({"parallelism": 5, "suspend": True}, 0),
        ({"status": {"conditions": [{"type": "Failed", "status": "True"}]}}, 0),
        ({"meta": {"name": None, "generateName": "job-"}}, 1),
    ],
)
def test_a_job_stands_for_the_pods_that_it_would_run_now(pending, fields, count):
    assert len(pending(workload("Job", **fields))) == count


def test_a_budget_without_a_status_is_counted_from_the_pods(loaded):
    budget = manifest("PodDisruptionBudget", api="policy/v1", spec={"selector": {}, "minAvailable": "50%"})
    running = [pod(name, nodeName="n") for name in "abc"]
    assert loaded(budget, *running).snapshot.budgets[0].allowed == 1
