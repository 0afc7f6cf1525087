"""Deployments, ReplicaSets, StatefulSets and Jobs stand for the pods that the input lacks."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from hashlib import blake2b
from itertools import count, islice

import msgspec
from msgspec.structs import replace

from provisor.api import controllers
from provisor.api.cluster import checked
from provisor.api.entries import CLAIM, DEPLOYMENT, POD, Entry, name_of, pod_entry
from provisor.api.pods import Template, template_pod
from provisor.api.selectors import LabelSelector, read_selector
from provisor.api.store import Store
from provisor.api.volumes import Claim, read_claim
from provisor.api.wire import DEFAULT_NAMESPACE, Condition, Document, Json, Meta, Reader, Wire, body_of
from provisor.model import keys, workloads
from provisor.model.cluster import Ref
from provisor.model.errors import InvalidInput
from provisor.model.labels import Selector
from provisor.model.outcomes import workload_of
from provisor.model.pods import Owner, Pod
from provisor.model.subjects import DELETED, FINISHED, SUSPENDED, Subject
from provisor.model.values import FrozenMap

KINDS = {("apps", "Deployment"), ("apps", "ReplicaSet"), ("apps", "StatefulSet"), ("batch", "Job")}
MOST_PODS = 500_000
_REVISION = {"Deployment": keys.TEMPLATE_HASH, "StatefulSet": "controller-revision-hash"}


class _Ordinals(Wire):
    start: int = 0


class _Spec(Wire):
    template: Template
    selector: LabelSelector | None = None
    replicas: int = 1
    ordinals: _Ordinals = msgspec.field(default_factory=_Ordinals)
    parallelism: int = 1
    completions: int | None = None
    suspend: bool = False


class _Status(Wire):
    succeeded: int = 0
    conditions: tuple[Condition, ...] = ()


class _Workload(Wire):
    metadata: Meta
    spec: _Spec
    status: _Status = msgspec.field(default_factory=_Status)


class _Generated(Wire):
    generate_name: str = ""


class _Unnamed(Wire):
    metadata: _Generated = msgspec.field(default_factory=_Generated)


_workload, _unnamed = Reader(_Workload), Reader(_Unnamed)


def too_many_pods(total: int) -> InvalidInput:
    cause = f"the input comes to {total:,} pods or more, and the limit is {MOST_PODS:,}"
    return InvalidInput(cause=cause, fix="plan fewer at a time")


def with_generated_name(raw: Json, number: int) -> Json:
    """Name an object that has only `generateName`, as the API server would."""
    prefix = _unnamed(raw).metadata.generate_name
    if not prefix:
        return raw
    body = body_of(raw)
    body["metadata"]["name"] = body["metadata"].get("name") or f"{prefix}{number}"
    return msgspec.json.encode(body)


class Workload:
    def __init__(self, document: Document) -> None:
        self.document, self.kind = document, document.kind
        wire = _workload(document.raw)
        self.meta, self.spec, self.status = wire.metadata, wire.spec, wire.status
        self.namespace, self.name = self.meta.namespace or DEFAULT_NAMESPACE, self.meta.name
        if not self.name:
            raise InvalidInput(field="metadata.name", cause="it is missing", fix="give the object a name")
        for field in ("replicas", "parallelism", "completions"):
            if (getattr(self.spec, field) or 0) < 0:
                raise InvalidInput(field=f"spec.{field}", cause="it is negative", fix="use 0 or more")
        self.selector: Selector | None = read_selector(self.spec.selector, "spec.selector")
        self.wanted = 0 if self.meta.deleted is not None else self._wanted()
        checked(self.spec.template, "spec.template")
        controllers.read_controller(document.raw)  # so that a wrong strategy is reported with its file

    def _wanted(self) -> int:
        spec = self.spec
        if self.kind != "Job":
            return spec.replicas
        if spec.suspend or self._has_ended():
            return 0
        if spec.completions is None:
            return 0 if self.status.succeeded else spec.parallelism
        return max(0, min(spec.parallelism, spec.completions - self.status.succeeded))

    def _has_ended(self) -> bool:
        ends = ("Complete", "Failed", "SuccessCriteriaMet", "FailureTarget")
        return any(each.type in ends and each.status == "True" for each in self.status.conditions)

    def subject(self) -> Subject:
        states = (
            (DELETED, self.meta.deleted is not None),
            (FINISHED, self._has_ended()),
            (SUSPENDED, self.spec.suspend),
        )
        owner = self.meta.controller
        return Subject(
            Ref(self.kind, self.name, self.namespace, self.meta.uid, self.document.api_version),
            self.wanted,
            idle=next((reason for reason, holds in states if holds), None),
            owner=Owner(owner.kind, owner.name) if owner else None,
            adopts=self.selector,
        )

    def claim_templates(self) -> dict[str, Claim]:
        templates = body_of(self.document.raw)["spec"].get("volumeClaimTemplates") or []
        try:
            raws = [msgspec.json.encode(each) for each in (templates if isinstance(templates, list) else [0])]
            return {name_of(CLAIM, raw).name: read_claim(raw) for raw in raws}
        except InvalidInput as error:
            raise error.within(field="spec.volumeClaimTemplates") from None


class _Present:
    """The pods of the input, by what they may belong to."""

    def __init__(self, pods: Iterable[Pod]) -> None:
        self._owned: dict[tuple[str, str, str], list[Pod]] = defaultdict(list)
        self._loose: dict[str, dict[FrozenMap[str], list[Pod]]] = defaultdict(lambda: defaultdict(list))
        for pod in pods:
            if pod.owner is None:
                self._loose[pod.namespace][pod.labels].append(pod)
            else:
                self._owned[pod.namespace, pod.owner.kind, pod.owner.name].append(pod)
                if pod.owner.kind == "ReplicaSet":
                    self._owned[pod.namespace, "Deployment", pod.owner.name.rpartition("-")[0]].append(pod)

    def of(self, workload: Workload) -> list[Pod]:
        """Its live pods. Like its controller, it adopts those that match and have no owner."""
        pods = list(self._owned.get((workload.namespace, workload.kind, workload.name), ()))
        loose, selector = self._loose[workload.namespace], workload.selector
        if selector and selector.requirements:
            for labels in [each for each in loose if selector.matches(each)]:
                pods += loose.pop(labels)
        return [pod for pod in pods if not pod.finished and pod.deleted is None]


def expand(store: Store, workloads: Iterable[Workload]) -> None:
    """Add the pods that their controllers would create, and those pods' claims."""
    named = {(each.namespace, each.kind, each.name): each for each in workloads}
    if not named:
        return
    pods = store.values(POD)
    present, total, lacking = _Present(pods), len(pods), []
    for _, workload in sorted(named.items()):
        owner = workload.meta.controller
        if owner and (workload.namespace, owner.kind, owner.name) in named:
            continue
        live = present.of(workload)
        total += max(0, workload.wanted - len(live))
        if total > MOST_PODS:
            raise _about(workload, too_many_pods(total))
        if workload.wanted > len(live):
            lacking.append((workload, live))
    for workload, live in lacking:
        try:
            _add_pods(store, workload, live)
        except InvalidInput as error:
            raise _about(workload, error) from None


def _about(workload: Workload, error: InvalidInput) -> InvalidInput:
    return error.within(
        file=workload.document.file, obj=f"{workload.kind}/{workload.namespace}/{workload.name}"
    )


def _add_pods(store: Store, workload: Workload, live: list[Pod]) -> None:
    namespace, template, labels = workload.namespace, workload.spec.template, _added_labels(workload, live)
    model = template_pod(template, namespace, "{}", store.defaults, **labels)
    model = replace(model, owner=Owner(workload.kind, workload.name), created=workload.meta.created)
    stateful = workload.claim_templates() if workload.kind == "StatefulSet" else None
    ephemeral = ephemeral_claims(template)
    shared = tuple(claim for claim in model.claims if not claim.startswith("{}-"))
    for name in islice(_names(store, workload, live), workload.wanted - len(live)):
        claims = {f"{name}-{volume}": claim for volume, claim in ephemeral.items()}
        claims |= {f"{volume}-{name}": claim for volume, claim in (stateful or {}).items()}
        add_claims(store, namespace, claims)
        pod = replace(model, name=name, uid=f"{namespace}/{name}", claims=(*shared, *claims))
        if stateful is not None:
            own = {
                "statefulset.kubernetes.io/pod-name": name,
                "apps.kubernetes.io/pod-index": name.rpartition("-")[2],
            }
            pod = replace(pod, labels=FrozenMap(pod.labels | own))
        store.put(pod_entry(pod))


def _names(store: Store, workload: Workload, live: list[Pod]) -> Iterator[str]:
    """A StatefulSet's pod takes the name of the one that it succeeds; any other takes a free one."""
    running = {pod.name for pod in live}
    for index in count(workload.spec.ordinals.start):
        name = f"{workload.name}-{index}"
        taken = store.get(POD, workload.namespace, name)
        if taken is None or (
            name not in running and taken.value.owner == Owner("StatefulSet", workload.name)
        ):
            yield name


def _added_labels(workload: Workload, live: list[Pod]) -> dict[str, str]:
    """The labels that controllers add, which selectors and matchLabelKeys often name."""
    if workload.kind == "Job":
        identity = {"job-name": workload.name, "controller-uid": workload.meta.uid or workload.name}
        return identity | {f"batch.kubernetes.io/{key}": value for key, value in identity.items()}
    if (key := _REVISION.get(workload.kind)) is None:
        return {}
    newest = max(live, key=lambda pod: (pod.created, pod.name), default=None)
    made_up = blake2b(workload.name.encode(), digest_size=5).hexdigest()
    return {key: newest.labels.get(key, made_up) if newest else made_up}


def ephemeral_claims(template: Template) -> dict[str, Claim]:
    """By volume name."""
    return {
        each.name: read_claim(msgspec.json.encode(each.ephemeral.volume_claim_template))
        for each in template.spec.volumes
        if each.ephemeral
    }


def add_claims(store: Store, namespace: str, claims: dict[str, Claim]) -> None:
    for name, claim in claims.items():
        if store.get(CLAIM, namespace, name) is None:
            store.put(Entry(CLAIM, namespace, name, value=claim))


def deployments_of(pods: Iterable[Pod], documents: Iterable[Document]) -> FrozenMap[workloads.Workload]:
    """The Deployments behind these pods. One that the input lacks is taken to have the default strategy."""
    known = {}
    for document in documents:
        entry = name_of(DEPLOYMENT, document.raw)
        known[entry.namespace, entry.name] = controllers.read_controller(document.raw)
    found = {}
    for pod in {(pod.namespace, pod.owner): pod for pod in pods if pod.node}.values():
        if pod.owner and pod.owner.kind == "ReplicaSet" and keys.TEMPLATE_HASH in pod.labels:
            ref = Ref("Deployment", pod.owner.name.rpartition("-")[0], pod.namespace)
            deployment = known.get((ref.namespace, ref.name), workloads.Controller(1, surges=True))
            found[workload_of(pod)] = controllers.workload(pod.owner.name, ref, deployment, ())
    return FrozenMap(found)
