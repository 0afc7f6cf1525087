"""Say what a job or Deployment waits for: its group if that is held, and else the pod that is worst off."""

from collections.abc import Collection, Sequence

from provisor.analysis.explain import Explanation, about_group, about_pod, absent, dry_run
from provisor.model.errors import InvalidInput
from provisor.model.pods import Owner, Pod
from provisor.model.reasons import Code, Reason
from provisor.model.snapshot import Decision, Snapshot
from provisor.model.subjects import Subject
from provisor.policy.state import Cluster


def explain_workload(
    snapshot: Snapshot,
    subjects: Sequence[Subject],
    kinds: Collection[tuple[str, str]],
    namespace: str,
    name: str,
) -> Explanation:
    """Of the subject that has this name and one of these kinds, each given with its API group."""
    known = [each for each in subjects if (_group(each), each.ref.kind) in kinds]
    named = [each for each in known if (each.ref.namespace, each.ref.name) == (namespace, name)]
    if not named:
        keys = {f"{each.ref.namespace}/{each.ref.name}" for each in known}
        return absent(snapshot, next(iter(kinds))[1], namespace, name, sorted(keys))
    subject = _only(named)
    pods = [each for each in snapshot.pods if subject.has(each)]
    live = [each for each in pods if not each.finished and each.deleted is None]
    waiting = [each for each in live if not each.node]
    facts = [f"{subject.ref.kind} of {subject.ref.api_version}", *subject.notes]
    if subject.idle:
        return Explanation(subject.idle, tuple(facts))
    done = sum(each.phase == "Succeeded" for each in pods)
    counts = f"{subject.wanted} wanted, {len(live) - len(waiting)} bound, {len(waiting)} waiting"
    facts.append(f"pods: {counts}" + (f", {done} succeeded" if done else ""))
    stored = {each.name for each in snapshot.groups if each.namespace == namespace}
    groups = list(dict.fromkeys(each.group for each in waiting if each.group))
    if not live and not done:
        groups = [each for each in subject.groups if each in stored]
    if not (waiting or groups):
        return Explanation(_nothing_waits(subject, live, done), tuple(facts))
    cluster, decision = dry_run(snapshot)
    facts += _purchase(decision, waiting)
    title, inner = _cause(cluster, decision, namespace, groups, waiting)
    facts += [f"{title}:", *(f"  {each}" for each in inner.facts)]
    return Explanation(inner.reason, tuple(facts), inner.funnels)


def _group(subject: Subject) -> str:
    return subject.ref.api_version.rpartition("/")[0]


def _only(named: list[Subject]) -> Subject:
    """A job often gives its name to what it makes. Of two of one kind, the later counts."""
    distinct = {f"{each.ref.kind.lower()}.{_group(each)}": each for each in named}
    owners = {Owner(each.ref.kind, each.ref.name) for each in named}
    top = {kind: each for kind, each in distinct.items() if each.owner not in owners} or distinct
    if len(top) > 1:
        ref = named[0].ref
        raise InvalidInput(
            obj=f"{ref.namespace}/{ref.name}",
            cause="several kinds of job have this name",
            fix=f"write {' or '.join(f'{kind}/{ref.name}' for kind in top)}",
        )
    return next(iter(top.values()))


def _nothing_waits(subject: Subject, live: list[Pod], succeeded: int) -> Reason:
    if not subject.wanted and not live:
        return Reason(Code.NO_PODS, "it asks for no pods")
    if succeeded and not live:
        return Reason(Code.FINISHED, "its pods have ended")
    if (lacking := subject.wanted - len(live) - succeeded) > 0:
        ref = subject.ref
        describe = f"kubectl describe {ref.kind.lower()}.{_group(subject)}/{ref.name} -n {ref.namespace}"
        return Reason(
            Code.NO_PODS,
            f"its controller has not made {lacking} of its pods; see {describe}",
        )
    return Reason(Code.BOUND, "each of its pods is bound to a node")


def _purchase(decision: Decision, pods: list[Pod]) -> list[str]:
    uids = {each.uid for each in pods}
    hosts = {each.node for each in decision.plan.placements if each.pod.uid in uids}
    if not (prices := [each.choices[0].price for each in decision.plan.machines if each.name in hosts]):
        return []
    shared = any(each.node in hosts and each.pod.uid not in uids for each in decision.plan.placements)
    machines = f"{len(prices)} new machine{'s' * (len(prices) > 1)}"
    return [f"the next plan has {machines} for it{' and others' * shared}, at {sum(prices):g} per hour"]


def _cause(
    cluster: Cluster, decision: Decision, namespace: str, groups: list[str], waiting: list[Pod]
) -> tuple[str, Explanation]:
    refused = {each.group for each in decision.groups if not each.admitted}
    placed = {*decision.held, *(each.pod.uid for each in decision.plan.placements)}
    stuck = [each for each in waiting if each.uid not in placed]
    # Above a gang's minimum a pod may be stuck though its group is not.
    started = {
        each.group
        for each in cluster.snapshot.pods
        if each.namespace == namespace and (each.node or each.uid in placed)
    }
    held = [each for each in groups if f"{namespace}/{each}" in refused or each not in started]
    if held or (groups and not stuck):
        name = (held or groups)[0]
        return f"PodGroup {name}", about_group(cluster, decision, namespace, name)
    pod = (stuck or waiting)[0]
    others = f", one of {len(stuck)} that have no place" if len(stuck) > 1 else ""
    return f"Pod {pod.name}{others}", about_pod(cluster, decision, pod)
