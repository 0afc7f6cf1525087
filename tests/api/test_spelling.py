import pytest

from provisor.api.files import load
from provisor.model.errors import InvalidInput
from tests.api.samples import catalog, manifest, pod, provisioner, save, workload

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


@pytest.fixture
def notices(tmp_path):
    return lambda *items: load([save(tmp_path, catalog(), provisioner(), *items)]).notices


def spread(selector):
    rule = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}
    return {"topologySpreadConstraints": [rule | {"labelSelector": selector}]}


@pytest.mark.parametrize(
    ("item", "field"),
    [
        (pod(**spread({"app": "web"})), "spec.topologySpreadConstraints[0].labelSelector.app"),
        (workload("Deployment", selector={"matchLabels": None, "app": "web"}), "spec.selector.app"),
        (manifest("PodDisruptionBudget", api="policy/v1", spec={"selector": {"a": "b"}}), "spec.selector.a"),
        (
            pod(affinity={"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchLabels": {"a": "b"}}]}}}),
            f"spec.affinity.nodeAffinity.{REQUIRED}.nodeSelectorTerms[0].matchLabels",
        ),
    ],
)
def test_an_unknown_field_in_a_selector_is_refused(notices, item, field):
    with pytest.raises(InvalidInput) as caught:
        notices(item)
    assert (caught.value.field, caught.value.obj.partition("/")[0]) == (field, item["kind"])
    assert caught.value.file


@pytest.mark.parametrize(
    ("item", "text"),
    [
        (
            pod(nodeselector={"a": "b"}),
            "spec.nodeselector: there is no such field; did you mean nodeSelector?",
        ),
        (
            pod(containers=[{"resources": {"cpu": 4}}]),
            "resources.cpu: there is no such field; the fields here",
        ),
        (workload("Deployment", replica=9), "Deployment/default/web: spec.replica: there is no such field"),
        (workload("DaemonSet", template={"toleration": []}), "spec.template.spec.toleration: there is no"),
    ],
)
def test_any_other_is_noted(notices, item, text):
    [notice] = notices(item)
    assert text in notice


def test_notes_are_few_and_only_for_what_no_server_has_checked(notices):
    assert notices(pod("right", dnsPolicy="None", **spread({"matchLabels": {"a": "b"}}))) == ()
    assert notices(pod(meta={"uid": "1"}, ofALaterRelease=True)) == ()
    assert len(notices(*(pod(f"p{n}", nodeselector={}) for n in range(30)))) == 1
    assert notices(pod(**{f"x{n}": 1 for n in range(30)}))[10:] == ("ignored 20 more unknown fields",)
