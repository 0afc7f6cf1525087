"""What the operator's stories share: a small catalog, and the checks that each of them ends with."""

from prometheus_client.parser import text_string_to_metric_families

from provisor.cloud.fake import on_cluster
from provisor.kube import Forbidden, Invalid, kinds
from provisor.model import keys
from provisor.model.instances import InstanceState
from tests.e2e.harness import provisioner, wait_for

QUICK = ("--batch-idle=300ms",)


def _type(name, cpu, price):
    return {
        "name": name,
        "capacity": {"cpu": str(cpu), "memory": f"{4 * cpu}Gi", "pods": "110"},
        "offerings": [{"zone": zone, "capacityType": "on-demand", "price": price} for zone in "abc"],
    }


CATALOG = {
    "apiVersion": "provisor.dev/v1alpha1",
    "kind": "Catalog",
    "metadata": {"name": "small"},
    "instanceTypes": [_type("s", 2, 1.0), _type("m", 4, 1.9), _type("l", 8, 3.7)],
}


def steady(name="general", **spec):
    """A Provisioner that removes nothing by choice, so that a story's machines are all its own doing."""
    return provisioner(name, disruption={"consolidateAfter": "Never"}, **spec)


def start(cluster, *flags):
    """The fake cloud's kubelets and an operator. Returns the operator and a handle on the cloud."""
    cluster.start_fake_cloud()
    return cluster.start_operator(*QUICK, *flags, catalog=CATALOG), on_cluster(cluster.client)


def names(bodies):
    return {body["metadata"]["name"] for body in bodies}


def live(cloud):
    return {each.id for each in cloud.instances() if each.state != InstanceState.TERMINATED}


def marks(node):
    """What provisor holds a node with."""
    taints = [
        each["key"]
        for each in node["spec"].get("taints", [])
        if each["key"] in (keys.RESERVED, keys.DISRUPTED)
    ]
    return taints + ["cordon"] * node["spec"].get("unschedulable", False)


def settle(cluster, cloud, pods):
    """Wait until that many pods run on open nodes, one Machine to each instance. Returns the Machines."""

    def settled():
        machines, nodes = cluster.machines(), cluster.nodes()
        statuses = [each.get("status", {}) for each in machines]
        return (
            len(cluster.running()) == len(cluster.pods()) == pods
            and all(each.get("phase") == "Ready" for each in statuses)
            and not any("deletionTimestamp" in each["metadata"] for each in machines)
            and sorted(each["instanceID"] for each in statuses) == sorted(live(cloud))
            and {each["nodeName"] for each in statuses} == names(nodes)
            and not any(map(marks, nodes))
            and machines
        )

    return wait_for(settled, f"{pods} pods to run on one Machine for each instance", 120)


def metric(operator, name, **labels):
    """The sum of the samples that have these labels."""
    return sum(
        sample.value
        for family in text_string_to_metric_families(operator.get("/metrics"))
        for sample in family.samples
        if sample.name == f"provisor_{name}" and labels.items() <= sample.labels.items()
    )


def writes(operator):
    """The resources that it has written to, with how often."""
    counts = {}
    for family in text_string_to_metric_families(operator.get("/metrics")):
        for sample in family.samples if family.name == "provisor_api_requests" else ():
            if (
                sample.labels["verb"] not in ("get", "list", "watch")
                and "review" not in sample.labels["resource"]
            ):
                counts[sample.labels["resource"]] = counts.get(sample.labels["resource"], 0) + sample.value
    return counts


def assert_no_fault(operator):
    assert operator.alive() and "Traceback" not in operator.log()


def refuse(cluster, group, resource, operation, expression, probe):
    """Have the API server refuse such writes, from when `probe` shows it. Returns what ends that."""
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": "refuse"}}
    rule = {"apiGroups": [group], "apiVersions": ["*"], "operations": [operation], "resources": [resource]}
    policy = {
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": f"!({expression})", "message": "refused by the test"}],
    }
    binding = {
        **head,
        "kind": "ValidatingAdmissionPolicyBinding",
        "spec": {"policyName": "refuse", "validationActions": ["Deny"]},
    }
    cluster.apply({**head, "kind": "ValidatingAdmissionPolicy", "spec": policy}, binding)

    def refused():
        try:
            probe()
        except (Forbidden, Invalid) as error:
            return "refused by the test" in str(error)
        return False

    wait_for(refused, "the refusal to come into force")
    return lambda: cluster.client.delete(cluster.client.kind_of(binding), "refuse")


def protect(cluster, app):
    """A PodDisruptionBudget that allows no eviction. Returns what removes it."""
    spec = {"maxUnavailable": 0, "selector": {"matchLabels": {"app": app}}}
    cluster.apply(
        {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": app}, "spec": spec}
    )
    return lambda: cluster.client.delete(kinds.POD_DISRUPTION_BUDGET, app, "default")
