"""Add to a store the pods and PodGroups that the controllers of its jobs would create."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, count, islice

from msgspec.structs import replace

from provisor.api import groups
from provisor.api.entries import POD, Entry, pod_entry
from provisor.api.files import workloads
from provisor.api.files.jobs.job import Gang, Role, pods_in
from provisor.api.files.jobs.kinds import ReadJob
from provisor.api.foreign import annotations, volcano
from provisor.api.pods import Template, template_pod
from provisor.api.store import Store
from provisor.api.wire import Meta, convert
from provisor.model import keys
from provisor.model.errors import InvalidInput
from provisor.model.groups import DEFAULT_QUEUE, PodGroup, Queue, Source
from provisor.model.pods import Owner, Pod
from provisor.model.resources import Resources
from provisor.model.subjects import Subject
from provisor.model.values import FrozenMap

_GROUP, _QUEUE = (keys.GROUP, "PodGroup"), (keys.GROUP, "Queue")
_GROUP_KINDS = [kind for kind in groups.READERS if kind[1] == "PodGroup"]
_QUEUE_KINDS = [kind for kind in groups.READERS if kind[1] == "Queue"]


class Jobs:
    """The jobs of the input. What one of them has made, such as a RayJob's cluster, is not counted again."""

    def __init__(self, read: Iterable[ReadJob]) -> None:
        named = {(each.document.group, each.title): each for each in read}
        self.all = [each for _, each in sorted(named.items())]
        self._readable = {
            (each.ref.namespace, each.document.group, each.ref.kind, each.ref.name)
            for each in self.all
            if not each.error
        }
        self.notes: list[str] = []
        self._groups: dict[ReadJob, list[str]] = defaultdict(list)

    def made(self, namespace: str, meta: Meta) -> bool:
        """Whether one of these jobs made the object."""
        if (owner := meta.controller) is None:
            return False
        if owner.kind == "Pod":  # a LeaderWorkerSet's workers belong to their leader
            name = meta.labels.get("leaderworkerset.sigs.k8s.io/name", "")
            return (namespace, "leaderworkerset.x-k8s.io", "LeaderWorkerSet", name) in self._readable
        return (namespace, owner.api_version.rpartition("/")[0], owner.kind, owner.name) in self._readable

    def subjects(self) -> list[Subject]:
        return [each.subject(tuple(self._groups[each]) or None) for each in self.all]

    def expand(self, store: Store) -> None:
        active = [each for each in self.all if not each.idle and not self.made(each.ref.namespace, each.meta)]
        if not active:
            return
        pods = store.values(POD)
        present, total = _Present(pods), len(pods)
        stored = {(each.namespace, each.name) for kind in _GROUP_KINDS for each in store.entries(kind)}
        has_queues = any(store.entries(kind) for kind in _QUEUE_KINDS)
        for read in active:
            self.notes += (f"{read.title}: {note}" for note in read.job.notes)
            try:
                found = [present.of(read.ref.namespace, gang) for gang in read.job.gangs]
                lacking = sum(pods_in(each.roles) for each in read.job.gangs)
                lacking -= sum(len(pods) for each in found for pods in each)
                if total + lacking > workloads.MOST_PODS:
                    raise workloads.too_many_pods(total + lacking)
                # Everything that can fail comes first, so that no part of a job is added.
                planned = [_Gang(store, read, *each) for each in zip(read.job.gangs, found, strict=True)]
            except InvalidInput as error:
                read.error = read.placed(error)
                continue
            total += max(0, lacking)
            workloads.add_claims(store, read.ref.namespace, dict(read.job.claims))
            for gang in planned:
                self._groups[read] += filter(None, [gang.add(stored)])
                queue = gang.created.queue if gang.created else DEFAULT_QUEUE
                if queue != DEFAULT_QUEUE and not has_queues and not store.get(_QUEUE, "", queue):
                    store.put(Entry(_QUEUE, "", queue, value=Queue(queue)))
                    self.notes.append(
                        f"{read.title}: the input has no Queues, so its queue {queue} is taken to have "
                        "no cap; add that Queue to plan within it"
                    )


class _Present:
    """The pods of the input that a controller would not create again."""

    def __init__(self, pods: Iterable[Pod]) -> None:
        self._labelled: dict[tuple[str, str, str], list[Pod]] = defaultdict(list)
        for pod in pods:
            if pod.phase != "Failed" and pod.deleted is None:
                for label in pod.labels.items():
                    self._labelled[pod.namespace, *label].append(pod)

    def of(self, namespace: str, gang: Gang) -> list[list[Pod]]:
        """For each role. A pod that matches several counts for the first."""
        seen: set[str] = set()
        found = []
        for role in gang.roles:
            found.append([pod for pod in self._matching(namespace, role.selector) if pod.name not in seen])
            seen.update(pod.name for pod in found[-1])
        return found

    def _matching(self, namespace: str, selector: Mapping[str, str]) -> list[Pod]:
        fewest = min((self._labelled.get((namespace, *label), []) for label in selector.items()), key=len)
        return [pod for pod in fewest if selector.items() <= pod.labels.items()]


class _Gang:
    """One gang of a job, with those of its pods that exist."""

    def __init__(self, store: Store, read: ReadJob, gang: Gang, present: Sequence[Sequence[Pod]]) -> None:
        self.store, self.read, self.gang, self.present = store, read, gang, present
        self.namespace = read.ref.namespace
        templates = [convert(role.template, Template) for role in gang.roles]
        self.ephemeral = [workloads.ephemeral_claims(each) for each in templates]
        self.models = [self._model(*each) for each in zip(gang.roles, templates, strict=True)]
        self.created: PodGroup | None = None

    def _model(self, role: Role, template: Template) -> Pod:
        labels = {**role.labels, **role.selector}
        pod = template_pod(template, self.namespace, "{}", self.store.defaults, **labels)
        owner = Owner(self.read.ref.kind, self.read.ref.name)
        return replace(pod, owner=owner, created=self.read.created, role=role.name)

    def add(self, stored: set[tuple[str, str]]) -> str:
        """Returns the name of its group, if it has one. `stored` are the PodGroups of the input."""
        gang, existing = self.gang, list(chain(*self.present))
        named = next((pod.group for pod in (*existing, *self.models) if pod.group), "")
        if not named and (self.namespace, gang.stored_as) in stored:
            named = gang.stored_as
        # Pods that were made without a group show that its controller makes none.
        if not (named or existing) and pods_in(gang.roles):
            self.created = self._group(named := self._free_name())
            self.store.put(Entry(_GROUP, self.namespace, named, value=self.created))
        by_template = any(model.group for model in self.models)
        for index, role in enumerate(gang.roles):
            model = self.models[index]
            model = model if by_template else replace(model, group=named)
            for pod in islice(self._pods(role, model, index), max(0, role.count - len(self.present[index]))):
                self.store.put(pod_entry(pod))
        return named

    def _free_name(self) -> str:
        name, kind = self.gang.name, self.read.ref.kind.lower()
        names = chain([name, f"{name}-{kind}"], (f"{name}-{kind}-{number}" for number in count(2)))
        return next(
            each for each in names if not any(self.store.get(k, self.namespace, each) for k in _GROUP_KINDS)
        )

    def _pods(self, role: Role, model: Pod, position: int) -> Iterator[Pod]:
        shared = tuple(claim for claim in model.claims if not claim.startswith("{}-"))
        for index in count(role.first_index):
            name = f"{role.prefix}-{index}"
            if self.store.get(POD, self.namespace, name):
                continue
            claims = {f"{name}-{volume}": claim for volume, claim in self.ephemeral[position].items()}
            workloads.add_claims(self.store, self.namespace, claims)
            labels = (
                FrozenMap(model.labels | {role.index_label: str(index)}) if role.index_label else model.labels
            )
            yield replace(
                model, name=name, uid=f"{self.namespace}/{name}", labels=labels, claims=(*shared, *claims)
            )

    def _group(self, name: str) -> PodGroup:
        """It is read as Volcano's, which most of these controllers write, with the job's annotations."""
        gang, notes = self.gang, self.read.meta.annotations
        spec = {
            "minMember": gang.min_member,
            "minTaskMember": {role.name: role.minimum for role in gang.roles},
            "minResources": gang.min_resources,
            "queue": notes.get(annotations.QUEUE) or gang.queue,
            "priorityClassName": gang.priority_class,
            "networkTopology": gang.network_topology,
        }
        metadata = {"name": name, "namespace": self.namespace, "annotations": notes}
        group = volcano.read_pod_group({"metadata": metadata, "spec": spec})
        return replace(
            group,
            source=Source.PROVISOR,
            created=self.read.created,
            min_resources=group.min_resources or self._reserved(group.min_roles) or None,
        )

    def _reserved(self, minimums: Mapping[str, int]) -> Resources:
        """The requests of the roles' minimums, and then of further pods by priority."""
        roles = self.gang.roles
        taken = Counter({index: minimums.get(role.name, 0) for index, role in enumerate(roles)})
        left = self.gang.min_member - taken.total()
        for index in sorted(taken, key=lambda index: -self.models[index].spec.priority):
            more = min(left, roles[index].count - taken[index])
            taken[index] += more
            left -= more
        taken |= Counter({index: role.reserved for index, role in enumerate(roles)})
        total = Resources.total(self.models[index].spec.requests * pods for index, pods in taken.items())
        return Resources.of({**total, "pods": 0})
