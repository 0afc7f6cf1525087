"""Warn when Karpenter could buy for the pods that we buy for: both would, and one node would be wasted."""

from collections import Counter
from collections.abc import Iterable

from provisor.kube import Body, Client, Mirror, Watcher, kinds
from provisor.model.actions import Notify
from provisor.model.cluster import Ref
from provisor.model.labels import Labels, Requirement, Taint, untolerated
from provisor.model.plan import Plan, Problem
from provisor.model.pods import PodSpec
from provisor.model.reasons import Code, Reason

# Karpenter can give a node any value of these that its NodePool allows; any other label must be named there.
_WELL_KNOWN_DOMAINS = ("kubernetes.io", "karpenter.sh", "karpenter.k8s.aws", "k8s.aws")


class Rivals:
    def __init__(self, client: Client) -> None:
        self._pools = Mirror()
        self._watcher = Watcher(client, kinds.KARPENTER_NODE_POOL, self._pools, optional=True)

    def start(self) -> None:
        self._watcher.start()

    def stop(self) -> None:
        self._watcher.stop()

    def overlap(self, problem: Problem, plan: Plan) -> tuple[int, list[Notify]]:
        return overlap(self._pools.items(), problem, plan)


def overlap(node_pools: list[Body], problem: Problem, plan: Plan) -> tuple[int, list[Notify]]:
    """How many of the pods on new machines a NodePool admits, and a warning for each of their buyers."""
    if not node_pools:
        return 0, []
    buyers = {machine.name: machine.provisioner for machine in plan.machines}
    bought = Counter((buyers[each.node], each.pod.spec) for each in plan.placements if each.node in buyers)
    total, rivals = 0, {pool.provisioner.name: set[str]() for pool in problem.pools}
    for (buyer, spec), count in bought.items():
        names = {each["metadata"]["name"] for each in node_pools if _admits(each, spec)}
        rivals[buyer] |= names
        total += count if names else 0
    warnings = [
        Notify(Ref("Provisioner", each.name, uid=each.uid), _warning(rivals[each.name]), warning=True)
        for each in (pool.provisioner for pool in problem.pools)
        if rivals[each.name]
    ]
    return total, warnings


def _warning(names: Iterable[str]) -> Reason:
    return Reason(
        Code.KARPENTER_OVERLAP,
        f"Karpenter's NodePool {', '.join(sorted(names))} can buy for the same pods; before both are active, "
        "give each a taint or label that only its own pods ask for",
    )


def _admits(node_pool: Body, spec: PodSpec) -> bool:
    # A limit of 0 is how a pool is told to buy no more, while its nodes are moved over.
    if "0" in (str((node_pool.get("spec") or {}).get("limits", {}).get(name)) for name in ("cpu", "memory")):
        return False
    template = (node_pool.get("spec") or {}).get("template") or {}
    wanted = template.get("spec") or {}
    taints = [
        Taint(each["key"], each.get("value", ""), each["effect"]) for each in wanted.get("taints") or ()
    ]
    if untolerated(taints, spec.tolerations):
        return False
    labels = {"karpenter.sh/nodepool": node_pool["metadata"]["name"]}
    offered = _as_requirements(Labels(labels | ((template.get("metadata") or {}).get("labels") or {})))
    offered += [
        Requirement(each["key"], each["operator"], tuple(each.get("values") or ()))
        for each in wanted.get("requirements") or ()
        if each["operator"] in ("In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt")
    ]
    terms = [term.labels for term in spec.node_terms] or [()]
    selector = _as_requirements(spec.node_selector)
    return any(all(_can_meet(rule, offered) for rule in (*selector, *term)) for term in terms)


def _as_requirements(labels: Labels) -> list[Requirement]:
    return [Requirement(key, "In", (value,)) for key, value in labels.items()]


def _can_meet(rule: Requirement, offered: list[Requirement]) -> bool:
    about = [rule, *(each for each in offered if each.key == rule.key)]
    if len(about) == 1:
        return rule.allows(None) or rule.key.partition("/")[0].endswith(_WELL_KNOWN_DOMAINS)
    named = [value for each in about if each.operator == "In" for value in each.values]
    return not named or any(all(each.allows(value) for each in about) for value in named)
