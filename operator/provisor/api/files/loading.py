"""Turn the files that a user names into a Snapshot."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from unicodedata import normalize

import msgspec
from msgspec.structs import replace

from provisor.api import catalogs, karpenter
from provisor.api import entries as kinds
from provisor.api.default_catalog import default_catalog
from provisor.api.entries import Entry, Kind, describe, name_of
from provisor.api.files import dumps, skipped, spelling, workloads
from provisor.api.files.catalog_tables import is_table, read_catalog_table
from provisor.api.files.documents import expand, read_documents
from provisor.api.files.jobs import kinds as job_kinds
from provisor.api.files.jobs.expansion import Jobs
from provisor.api.files.redaction import masked_provisioner
from provisor.api.pods import read_template
from provisor.api.provisioners import read_valid_provisioner
from provisor.api.store import Store
from provisor.api.units import quoted
from provisor.api.wire import Body, Document
from provisor.model import keys
from provisor.model.catalog import Catalog
from provisor.model.cluster import Node
from provisor.model.devices import DeviceObjects
from provisor.model.errors import InvalidInput
from provisor.model.machines import Machine, MachineStatus, Phase
from provisor.model.offerings import choice_of, place_of
from provisor.model.pods import Daemon
from provisor.model.provisioners import Provisioner
from provisor.model.settings import Settings
from provisor.model.snapshot import Snapshot
from provisor.model.subjects import SUSPENDED, Subject
from provisor.model.values import FrozenMap, Value

MOST_NODES = 20_000
NO_CATALOG = "no Catalog was given, so the machines and prices are made up; see --catalog"
MADE_UP = "made-up machines and prices"
NO_PROVISIONER = "no Provisioner was given, so one that allows everything is assumed"
_MOST_NOTED = 10
_DIGEST = f'"{keys.REDACTED}'.encode()
_CATALOG = (keys.GROUP, catalogs.KIND)
_KNOWN = {*kinds.KINDS, *workloads.KINDS, *karpenter.KINDS, _CATALOG, dumps.INFO}
_OURS = sorted(kind for group, kind in _KNOWN if group == keys.GROUP and (group, kind) != dumps.INFO)
_DEFAULT_SETTINGS = Settings()


class Loaded(Value, frozen=True):
    snapshot: Snapshot
    catalog: Catalog
    notices: tuple[str, ...]  # what was assumed or left out
    warnings: tuple[str, ...] = ()  # objects that would create pods, and are not in the snapshot
    errors: tuple[InvalidInput, ...] = ()  # those of them that are wrong
    subjects: tuple[Subject, ...] = ()  # the workloads and jobs
    assumptions: tuple[str, ...] = ()  # in a few words, those of the notices that move a cost
    has_provisioners: bool = True  # false if one was assumed
    edited: tuple[str, ...] = ()  # stored Provisioners that a later manifest changes
    # The DaemonSets before their claims were counted, and the classes and templates that those name.
    daemons: tuple[Daemon, ...] = ()
    devices: DeviceObjects = DeviceObjects()


def load_catalog(path: Path | str) -> Catalog:
    if is_table(path) and not _is_manifest_as_text(path):
        return read_catalog_table(path)
    documents = _catalogs_in(path)
    if not documents:
        fix = (
            f"give a file with apiVersion: {keys.API_VERSION} and kind: Catalog, "
            "as `provisor catalog` writes, or a table whose name ends in .csv"
        )
        raise InvalidInput(file=str(path), cause="it holds no Catalog", fix=fix)
    return _only_catalog(documents)


def _catalogs_in(path: Path | str) -> list[Document]:
    return [each for each in read_documents(path) if (each.group, each.kind) == _CATALOG]


def _is_manifest_as_text(path: Path | str) -> bool:
    """Notepad saves `catalog.yaml` as `catalog.yaml.txt`."""
    with suppress(InvalidInput):
        return Path(path).suffix.lower() == ".txt" and bool(_catalogs_in(path))
    return False


def gather(paths: Sequence[Path | str]) -> dict[Kind, list[Document]]:
    """Every object of these files and folders, by group and kind."""
    found: dict[Kind, list[Document]] = defaultdict(list)
    for path in expand(paths):
        for document in read_documents(path):
            found[document.group, document.kind].append(document)
            if len(found[kinds.POD]) > workloads.MOST_PODS:
                raise workloads.too_many_pods(len(found[kinds.POD])).within(file=document.file)
    if not found:
        names = ", ".join("standard input" if str(each) == "-" else str(each) for each in paths)
        raise InvalidInput(
            file=names, cause="it holds no objects", fix="give Kubernetes manifests in YAML or JSON"
        )
    return found


def load(
    paths: Sequence[Path | str], catalog: Path | None = None, settings: Settings = _DEFAULT_SETTINGS
) -> Loaded:
    """Of two objects with one name the later counts, as with `kubectl apply`."""
    return load_found((each for listed in gather(paths).values() for each in listed), catalog, settings)


def load_found(
    documents: Iterable[Document],
    catalog: Path | None,
    settings: Settings,
    sells: Callable[[Sequence[Provisioner]], Mapping[str, Catalog]] = lambda _: {},
) -> Loaded:
    """`sells` gives a live cloud's catalogs, by Provisioner. It is asked only if there is no Catalog."""
    found: dict[Kind, list[Document]] = defaultdict(list)
    notices: list[str] = []
    for document in documents:
        found[document.group, document.kind].append(document)
    _check_kinds(found)
    for document in found[dumps.INFO]:
        try:
            dumps.times([document])
        except InvalidInput as error:
            raise _placed(error, document) from None
    given = load_catalog(catalog) if catalog else _only_catalog(found[_CATALOG]) if found[_CATALOG] else None
    stored = _stored_provisioners(found)
    store, read, jobs = _fill(found), _workloads(found), _jobs(found)
    workloads.expand(store, (each for each in read if not jobs.made(each.namespace, each.meta)))
    jobs.expand(store)
    subjects = (*(each.subject() for each in read), *jobs.subjects())
    if suspended := [f"{each.ref.namespace}/{each.ref.name}" for each in subjects if each.idle == SUSPENDED]:
        notices.append(f"suspended Jobs stand for no pods: {_some(suspended)}")
    notices += _first(jobs.notes, "more notes on jobs")
    notices += _unknown_fields(found, jobs)
    has_provisioners = any(found[kind] for kind in (kinds.PROVISIONER, *karpenter.POOLS))
    notices += _add_provisioners(store, found)
    snapshot = store.snapshot(settings=settings, dry_run=True)
    sold = {} if given else sells(snapshot.provisioners)
    offered = _placed_among(given or next(iter(sold.values()), default_catalog()), snapshot.nodes)
    assumptions = [*offered.assumptions]
    if not (given or sold):
        notices.insert(0, NO_CATALOG)
        assumptions.append(MADE_UP)
    if unread := ", ".join(dumps.unread(found[dumps.INFO])):
        notices.append(f"listing {unread} was forbidden, so they are missing")
        assumptions.append(f"no {unread}, which could not be listed")
    notices += _omissions(store, found, snapshot)
    snapshot = replace(
        _with_machines(snapshot, offered, stored),
        now=max((*_times(snapshot), *dumps.times(found[dumps.INFO])), default=0.0),
        catalogs=FrozenMap({each.name: sold.get(each.name, offered) for each in snapshot.provisioners}),
        workloads=workloads.deployments_of(snapshot.pods, found[kinds.DEPLOYMENT]),
    )
    devices = DeviceObjects(store.device_objects.classes, store.device_objects.templates)
    errors = tuple(each.error for each in jobs.all if each.error)
    warnings = _first([f"left out {each}" for each in errors], "more jobs are wrong, and left out")
    warnings += (text for kind in _skipped(found) for text in skipped.warnings(kind, found[kind]))
    edited = (each.name for each in snapshot.provisioners if _differs(stored.get(each.name, each), each))
    return Loaded(
        store.counted(snapshot),
        offered,
        tuple(notices),
        tuple(warnings),
        errors,
        subjects,
        tuple(assumptions),
        has_provisioners,
        tuple(edited),
        snapshot.daemons,
        devices,
    )


def _placed_among(catalog: Catalog, nodes: Iterable[Node]) -> Catalog:
    zones = sorted({place_of(node.labels)[1] for node in nodes} - {""}) if catalog.any_zone else []
    return catalog.in_zones(zones) if zones else catalog


def _stored_provisioners(found: dict[Kind, list[Document]]) -> dict[str, Provisioner]:
    """The first of each name. Beside a dump, all are given digests as its own were, so that they compare."""
    documents, first = found[kinds.PROVISIONER], dict[str, Provisioner]()
    if any(_DIGEST in bytes(each.raw) for each in (*documents, *found[kinds.MACHINE])):
        documents[:] = (replace(e, raw=msgspec.json.encode(masked_provisioner(e.body))) for e in documents)
    for document in documents:
        if value := Store(files=True).read(kinds.PROVISIONER, document.raw).value:
            first.setdefault(value.name, value)
    return first


def _differs(one: Provisioner, other: Provisioner) -> bool:
    kept = {name: getattr(one, name) for name in ("status", "uid", "version", "generation", "deleted")}
    return replace(other, **kept) != one


def _first(lines: Sequence[str], rest: str) -> list[str]:
    more = len(lines) - _MOST_NOTED
    return [*lines[:_MOST_NOTED], *([f"{more:,} {rest}"] if more > 0 else [])]


def _check_kinds(found: dict[Kind, list[Document]]) -> None:
    for documents in found.values():
        for document in {each.api_version: each for each in documents}.values():
            if error := _slip(document):
                raise _placed(error, document)
    if len(nodes := found[kinds.NODE]) > MOST_NODES:
        cause = f"it has {len(nodes):,} nodes, and the limit is {MOST_NODES:,}"
        raise InvalidInput(file=nodes[-1].file, cause=cause, fix="plan one cluster at a time")


def _slip(document: Document) -> InvalidInput | None:
    """Other projects' kinds are skipped, but to skip a misspelt one of ours would quietly change the plan."""
    group, kind = document.group, document.kind
    unknown = f"{quoted(kind)} is unknown"
    if group == keys.GROUP and (group, kind) not in _KNOWN:
        return InvalidInput(field="kind", cause=unknown, fix=f"use {', '.join(_OURS)}")
    if group == keys.GROUP and document.api_version != keys.API_VERSION:
        cause = f"{quoted(document.api_version)} is unknown"
        return InvalidInput(field="apiVersion", cause=cause, fix=f"use {keys.API_VERSION}")
    # Only Kubernetes' own groups have no dot, so such a kind is not another project's namesake.
    if "." in group or kind == "List" or (group, kind) in _KNOWN:
        return None
    if homes := sorted(home for home, name in _KNOWN if name == kind):
        cause = f"{quoted(document.api_version)} has no {kind}"
        home = keys.GROUP if keys.GROUP in homes else homes[0]
        version = keys.API_VERSION if home == keys.GROUP else f"{home}/v1".lstrip("/")
        return InvalidInput(field="apiVersion", cause=cause, fix=f"use {version}")
    bare = "".join(filter(str.isalnum, normalize("NFKC", kind))).lower()
    for name in ("List", *sorted(name for _, name in _KNOWN)):
        if bare in (name.lower(), f"{name}s".lower()):
            return InvalidInput(field="kind", cause=unknown, fix=f"write {name}")
    return None


def _unknown_fields(found: dict[Kind, list[Document]], jobs: Jobs) -> Iterator[str]:
    """Each field once, since replicas repeat it."""
    notices: dict[str, str] = {}
    for document in (each for kind in spelling.SPECS for each in found[kind]):
        try:
            for error in spelling.unknown_fields(document):
                if error.field not in notices:
                    notices[error.field] = f"ignored {_placed(error, document)}"
        except InvalidInput as error:
            raise _placed(error, document) from None
    for job in jobs.all:
        for unknown in () if job.meta.uid else job.unknown:
            notices.setdefault(unknown.field, f"ignored {job.placed(unknown)}")
    yield from islice(notices.values(), _MOST_NOTED)
    if len(notices) > _MOST_NOTED:
        yield f"ignored {len(notices) - _MOST_NOTED:,} more unknown fields"


def _placed(error: InvalidInput, document: Document) -> InvalidInput:
    entry = name_of((document.group, document.kind), document.raw)
    namespaced = document.group != keys.GROUP or document.kind == "PodGroup"
    return error.within(
        file=document.file, obj=describe(entry if namespaced else replace(entry, namespace=""))
    )


def _only_catalog(documents: list[Document]) -> Catalog:
    read = {}
    for document in documents:
        try:
            catalog = catalogs.read_catalog(document.body)
        except InvalidInput as error:
            raise error.within(file=document.file) from None
        read[catalog.name] = catalog
    if len(read) > 1:
        cause = f"there are several Catalogs: {', '.join(read)}"
        raise InvalidInput(file=documents[-1].file, cause=cause, fix="keep one, or choose it with --catalog")
    return catalog


def _some(names: Iterable[str]) -> str:
    listed = sorted(set(names))
    return ", ".join(listed[:3]) + (f" and {len(listed) - 3:,} more" if len(listed) > 3 else "")


def _fill(found: dict[Kind, list[Document]]) -> Store:
    store = Store(files=True)
    # Pods come last, because the defaults that they get may be anywhere in the input.
    for kind in sorted(kinds.KINDS, key=lambda kind: kind == kinds.POD):
        for number, document in enumerate(found[kind]):
            try:
                store.put(_read(store, kind, document, number))
            except InvalidInput as error:
                raise _placed(error, document) from None
    return store


def _workloads(found: dict[Kind, list[Document]]) -> list[workloads.Workload]:
    read = []
    for kind in sorted(workloads.KINDS):
        for number, document in enumerate(found[kind]):
            try:
                read.append(
                    workloads.Workload(
                        replace(document, raw=workloads.with_generated_name(document.raw, number))
                    )
                )
            except InvalidInput as error:
                raise _placed(error, document) from None
    return read


def _jobs(found: dict[Kind, list[Document]]) -> Jobs:
    runtimes = {
        (kind, entry.namespace if kind != job_kinds.CLUSTER_RUNTIME else "", entry.name): document
        for kind in job_kinds.RUNTIMES
        for document in found[kind]
        if (entry := name_of(kind, document.raw))
    }

    def find(kind: Kind, namespace: str, name: str) -> Body | None:
        document = runtimes.get((kind, namespace, name)) or runtimes.get((kind, "", name))
        return document.body if document else None

    read = []
    for kind in job_kinds.KINDS:
        for number, document in enumerate(found[kind]):
            named = document
            with suppress(InvalidInput):  # reading the job reports what is wrong with its metadata
                named = replace(document, raw=workloads.with_generated_name(document.raw, number))
            read.append(job_kinds.ReadJob(named, find))
    return Jobs(read)


def _read(store: Store, kind: Kind, document: Document, number: int) -> Entry:
    entry = store.read(kind, document.raw)
    if not entry.name:
        entry = store.read(kind, workloads.with_generated_name(document.raw, number))
    # What an API server has stored is left out and reported, as the operator would do with it.
    if entry.error and not (entry.uid and entry.version and kind[0] != keys.GROUP):
        raise entry.error
    if entry.error:
        return entry
    if kind == kinds.PROVISIONER and entry.value.problem:
        read_valid_provisioner(document.body)
    if kind == kinds.POD and entry.value.claims and not entry.node:
        claims = workloads.ephemeral_claims(read_template(document.raw))
        workloads.add_claims(
            store, entry.namespace, {f"{entry.name}-{name}": each for name, each in claims.items()}
        )
    return entry


def _add_provisioners(store: Store, found: dict[Kind, list[Document]]) -> Iterator[str]:
    """Provisioners in the input replace Karpenter's pools, whether or not they have the same names."""
    pools = sum(len(found[kind]) for kind in karpenter.POOLS)
    if store.values(kinds.PROVISIONER):
        if pools:
            yield "Karpenter's pools are left out, because the input has Provisioners"
    elif pools:
        imported = karpenter.convert(found)
        for manifest in imported.manifests:
            store.put(store.read(kinds.PROVISIONER, manifest))
        yield f"{len(imported.manifests)} of Karpenter's pools are read as Provisioners"
        for finding in imported.findings:
            if finding.outcome == karpenter.Outcome.UNSUPPORTED and finding.affects_plans:
                yield f"{finding.source}: {finding.field} is not supported: {finding.note}"
    else:
        store.put(Entry(kinds.PROVISIONER, "", "default", value=Provisioner("default")))
        yield NO_PROVISIONER


def _skipped(found: dict[Kind, list[Document]]) -> list[Kind]:
    read = {*_KNOWN, *job_kinds.KINDS, *(job_kinds.RUNTIMES if found[job_kinds.TRAIN_JOB] else ())}
    return sorted(kind for kind, each in found.items() if each and kind not in read and kind[1] != "List")


def _omissions(store: Store, found: dict[Kind, list[Document]], snapshot: Snapshot) -> Iterator[str]:
    counts = Counter[str]()
    for kind in _skipped(found):
        counts[kind[1]] += len(found[kind])
    if counts:
        yield f"skipped {', '.join(f'{count} {kind}' for kind, count in sorted(counts.items()))}"
    if assumed := store.assumed:
        yield f"not in the input, and taken to change nothing: {', '.join(assumed)}"
    for unreadable in snapshot.unreadable[:_MOST_NOTED]:
        yield f"left out {unreadable.message}"
    if (more := len(snapshot.unreadable) - _MOST_NOTED) > 0:
        yield f"left out {more:,} more objects that cannot be read"
    owners = {node.labels.get(keys.PROVISIONER, "") for node in snapshot.nodes}
    if absent := owners - {"", *(each.name for each in snapshot.provisioners)}:
        yield f"Nodes count as not provisor's, as their Provisioners are not in the input: {_some(absent)}"
    names = {node.name for node in snapshot.nodes}
    if strays := sum(1 for pod in snapshot.pods if pod.node and pod.node not in names and not pod.finished):
        yield f"{strays} of the pods are bound to nodes that are not in the input, and are left out"


def _times(snapshot: Snapshot) -> Iterable[float]:
    """The newest time in the input stands for now, so that the same files always give the same plan."""
    for pod in snapshot.pods:
        yield pod.bound_at or pod.unschedulable_since or pod.created
    for node in snapshot.nodes:
        yield node.ready_changed
    for machine in snapshot.machines:
        yield machine.status.pods_changed_at or machine.created


def _with_machines(snapshot: Snapshot, catalog: Catalog, stored: Mapping[str, Provisioner]) -> Snapshot:
    """A dump often has a Provisioner's Nodes without their Machines, and they count against its limits."""
    provisioners = {each.name: each for each in snapshot.provisioners}
    known = {machine.status.provider_id for machine in snapshot.machines} - {""}
    names = {machine.name for machine in snapshot.machines}
    nodes, machines = [], list(snapshot.machines)
    for node in snapshot.nodes:
        owner = next(filter(None, map(node.labels.get, (keys.PROVISIONER, *karpenter.POOL_LABELS))), "")
        if owner in provisioners and node.provider_id not in known and node.name not in names:
            node = replace(node, provider_id=node.provider_id or f"file:///{node.name}")
            machines.append(_machine_behind(node, stored.get(owner, provisioners[owner]), catalog))
        nodes.append(node)
    return replace(snapshot, nodes=tuple(nodes), machines=tuple(machines))


def _machine_behind(node: Node, owner: Provisioner, catalog: Catalog) -> Machine:
    born, choice = node.created, choice_of(catalog, node.labels)
    status = MachineStatus(
        Phase.READY,
        launched=choice,
        instance_id=node.name,
        provider_id=node.provider_id,
        capacity=node.capacity,
        allocatable=node.allocatable,
        node=node.name,
        launched_at=born,
        registered_at=born,
        initialized_at=born,
        ready_at=born,
        pods_changed_at=born,
    )
    return Machine(
        node.name, owner.name, (choice,), template=owner.template, status=status, uid=node.name, created=born
    )
