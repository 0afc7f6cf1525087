import json

import pytest

from provisor.api.pods import read_pod
from provisor.model.errors import InvalidInput
from provisor.model.labels import Selector, Toleration
from provisor.model.pods import HostPort, Owner
from tests.api.samples import container, pod
from tests.builders import require, resources

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
SIDECAR = {"restartPolicy": "Always"}
SPREAD = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}


def read(**fields):
    return read_pod(json.dumps(pod(**fields)).encode())


@pytest.mark.parametrize(
    ("spec", "cpu"),
    [
        ({"containers": [container(cpu="1"), container(cpu="500m")]}, 1.5),
        ({"containers": [container(limits={"cpu": "2"})]}, 2),
        ({"containers": [container(limits={"cpu": "2"}, cpu="0")]}, 0),
        ({"initContainers": [container(cpu="3"), container(cpu="2")]}, 3),
        ({"initContainers": [container(cpu="2", more=SIDECAR)]}, 3),
        ({"initContainers": [container(cpu="2", more=SIDECAR), container(cpu="4")]}, 6),
        ({"initContainers": [container(cpu="4"), container(cpu="2", more=SIDECAR)]}, 4),
        ({"overhead": {"cpu": "250m"}, "initContainers": [container(cpu="2")]}, 2.25),
        ({"resources": {"requests": {"cpu": "5"}}, "overhead": {"cpu": "1"}}, 6),
        ({"resources": {"limits": {"cpu": "5"}}}, 1),
        ({"resources": {"limits": {"cpu": "5"}}, "containers": [container()]}, 5),
    ],
)
def test_requests_are_the_schedulers(spec, cpu):
    assert read(**spec).spec.requests == resources(cpu=cpu, pods=1)


def test_a_resize_holds_the_larger_amount_unless_it_cannot_happen():
    def held(cpu, *conditions):
        state = {"name": "main", "resources": {"requests": {"cpu": "2"}}}
        return read(cpu=cpu, status={"containerStatuses": [state], "conditions": conditions}).spec.requests[
            "cpu"
        ]

    assert (held("1"), held("3")) == (2000, 3000)
    assert held("300", {"type": "PodResizePending", "reason": "Infeasible"}) == 2000


def test_replicas_share_one_spec_however_they_were_placed_or_steered():
    steering = {"key": "provisor.dev/reserved", "value": "m1", "effect": "NoSchedule"}
    token = {"name": "kube-api-access-x", "projected": {}}
    other = read(name="two", cpu="1000m", nodeName="n", tolerations=[steering], volumes=[token])
    assert other.spec is read().spec
    assert other.reserved_for == ("m1",)


def test_label_keys_are_folded_into_selectors_once():
    def selectors(revision, selector):
        term = {"topologyKey": "zone", "labelSelector": {}, "mismatchLabelKeys": ["rev", "absent"]}
        spec = read(
            meta={"labels": {"rev": revision}},
            topologySpreadConstraints=[{**SPREAD, "labelSelector": selector, "matchLabelKeys": ["rev"]}],
            affinity={"podAntiAffinity": {REQUIRED: [term]}},
        ).spec
        return spec.spreads[0].selector, spec.anti_affinity[0].selector

    folded = {"matchExpressions": [{"key": "rev", "operator": "In", "values": ["a"]}]}
    for revision, selector in (("a", {}), ("a", folded), ("b", {})):
        assert selectors(revision, selector) == tuple(
            Selector((require("rev", op, revision),)) for op in ("In", "NotIn")
        )
    assert selectors("a", None)[0] is None


def test_every_kind_of_rule_is_read():
    term = {"topologyKey": "zone", "labelSelector": {}, "namespaces": ["b", "a"], "namespaceSelector": {}}
    big = {"matchExpressions": [{"key": "cpus", "operator": "Gt", "values": ["4"]}]}
    named = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n"]}]}
    policies = {"nodeAffinityPolicy": "Ignore", "nodeTaintsPolicy": "Honor", "minDomains": 3}
    spec = read(
        affinity={
            "nodeAffinity": {
                REQUIRED: {"nodeSelectorTerms": [big, named]},
                PREFERRED: [{"weight": 7, "preference": big}],
            },
            "podAffinity": {REQUIRED: [term], PREFERRED: [{"weight": 9, "podAffinityTerm": term}]},
        },
        topologySpreadConstraints=[SPREAD | policies],
        tolerations=[{"key": "a"}, {"operator": "Exists"}],
        meta={"annotations": {"provisor.dev/shared-memory": "a=1Ki, b=2"}},
    ).spec
    assert [spec.selects({"cpus": "8"}), spec.selects({}, "n"), spec.selects({"cpus": "4"})] == [
        True,
        True,
        False,
    ]
    assert (spec.node_preferences[0].weight, spec.preferred_affinity[0].weight) == (7, 9)
    assert (spec.affinity[0].namespaces, spec.affinity[0].namespace_selector) == (("a", "b"), Selector())
    [spread] = spec.spreads
    assert (spread.hard, spread.min_domains, spread.honor_affinity, spread.honor_taints) == (
        True,
        3,
        False,
        True,
    )
    assert spec.tolerations == (Toleration("a"), Toleration(operator="Exists"))
    assert spec.shared_memory == {"a": 1024, "b": 2}


def test_host_ports_include_sidecars_and_the_host_network():
    def ports(*each, **more):
        return container(more={"ports": each, **more})

    spec = read(
        hostNetwork=True,
        containers=[ports({"containerPort": 53, "protocol": "UDP"}, {"hostPort": 80, "hostIP": "10.0.0.1"})],
        initContainers=[ports({"hostPort": 81}), ports({"hostPort": 82, "hostIP": "0.0.0.0"}, **SIDECAR)],
    ).spec
    assert spec.host_ports == (HostPort(53, "UDP"), HostPort(80, "TCP", "10.0.0.1"), HostPort(82))
    assert read(containers=[ports({"containerPort": 53})]).spec.host_ports == ()


@pytest.mark.parametrize(
    ("spec", "word"),
    [
        ({"resourceClaims": [{"name": "gpu"}]}, "resourceClaims"),
        ({"volumes": [{"name": "d", "awsElasticBlockStore": {"volumeID": "v"}}]}, "disk"),
        ({"tolerations": [{"key": "sla", "operator": "Gt", "value": "9"}]}, "toleration"),
    ],
)
def test_what_is_not_modelled_is_named(spec, word):
    [named] = read(**spec).spec.unmodelled
    assert word in named


def test_state_is_read_from_the_status():
    def scheduled(status, reason=""):
        condition = {"type": "PodScheduled", "status": status, "reason": reason}
        return {"conditions": [condition | {"lastTransitionTime": "1970-01-01T00:01:00Z"}]}

    refused = read(status=scheduled("False", "Unschedulable"))
    assert (refused.unschedulable, refused.unschedulable_since) == (True, 60)
    assert not read(status=scheduled("False", "SchedulingGated")).unschedulable
    assert not read().unschedulable
    assert read(nodeName="n", status=scheduled("True")).bound_at == 60


def test_metadata_is_read():
    def noted(key, value):
        return read(nodeName="n", meta={"annotations": {key: value}})

    protected = [
        noted("karpenter.sh/do-not-disrupt", each).do_not_disrupt for each in ("true", "30m", "false")
    ]
    assert protected == [True, True, False]
    safe = [noted("cluster-autoscaler.kubernetes.io/safe-to-evict", each) for each in ("true", "false", "on")]
    assert [each.safe_to_evict for each in safe] == [True, False, None]
    ending = [read(restartPolicy=each).runs_to_completion for each in ("Always", "OnFailure", "Never")]
    assert ending == [False, True, True]
    assert noted("kubernetes.io/config.mirror", "hash").owner == Owner("Node", "n")
    assert noted("controller.kubernetes.io/pod-deletion-cost", "-5").deletion_cost == -5
    assert noted("scheduling.k8s.io/group-name", "g").group == "g"
    assert read(meta={"labels": {"scheduling.x-k8s.io/pod-group": "g"}}).group == "g"
    assert read(meta={"uid": "u", "ownerReferences": [{"kind": "ConfigMap", "name": "c"}]}).owner is None


def test_nulls_read_as_absent_fields():
    nulls = read(
        containers=[container(cpu="1", memory=None, more={"ports": None}), {"name": "b", "resources": None}],
        tolerations=None,
        affinity={"nodeAffinity": None},
        meta={"creationTimestamp": None, "annotations": None, "labels": {"empty": None}},
    )
    assert (nulls.spec, nulls.labels) == (read().spec, {"empty": ""})


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"cpu": "1 core"}, "spec.containers[0].resources.requests.cpu: '1 core' is not a quantity"),
        ({"cpu": [1]}, "spec.containers[0].resources.requests.cpu: a list is not"),
        ({"nodeSelector": {"a": "b", "gpu": True}}, "spec.nodeSelector.gpu: true is not text; put quotes"),
        ({"containers": {"env": "secret"}}, "spec.containers: a mapping is not a list"),
        (
            {"tolerations": [{"key": "a", "operator": "Is"}]},
            "spec.tolerations[0].operator: 'Is' is not allowed",
        ),
        (
            {"topologySpreadConstraints": [{"maxSkew": 1}]},
            "spec.topologySpreadConstraints[0].topologyKey: it is",
        ),
        (
            {"topologySpreadConstraints": [SPREAD | {"maxSkew": 0}]},
            "spec.topologySpreadConstraints[0].maxSkew: 0",
        ),
        (
            {
                "topologySpreadConstraints": [
                    SPREAD | {"labelSelector": {"matchExpressions": [{"key": "a", "operator": "In"}]}}
                ]
            },
            "spec.topologySpreadConstraints[0].labelSelector.matchExpressions[0].values: In has no values",
        ),
        (
            {"meta": {"annotations": {"provisor.dev/shared-memory": "1Gi"}}},
            "metadata.annotations.provisor.dev/",
        ),
    ],
)
def test_an_error_names_the_field(fields, message):
    with pytest.raises(InvalidInput) as caught:
        read(**fields)
    assert str(caught.value).startswith(message)
