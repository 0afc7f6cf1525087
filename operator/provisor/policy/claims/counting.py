"""Rewrite a snapshot so that claims are requests, and slices are part of what nodes and types have."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, lru_cache

from msgspec.structs import replace

from provisor.model import keys
from provisor.model.catalog import Catalog
from provisor.model.cluster import Node
from provisor.model.devices import KNOWN_DRIVERS, UNCOUNTED, DeviceObjects, Evaluate, NodeDevices, Slice
from provisor.model.groups import PodGroup
from provisor.model.labels import NodeTerm, Requirement
from provisor.model.machines import Machine
from provisor.model.pods import Counted, Daemon, NodePreference, Pod, PodSpec
from provisor.model.resources import CLAIM, DEVICES, NOTHING, UNJUDGED, Resources
from provisor.model.slices import by_driver, reads_identity
from provisor.model.snapshot import Snapshot
from provisor.model.values import FrozenMap
from provisor.policy.claims import asks, inventories, sites
from provisor.policy.claims.columns import PLENTY, Columns
from provisor.policy.claims.inventories import Published, Sold
from provisor.policy.claims.matching import Hardware, passes
from provisor.policy.claims.sites import Site, Terms
from provisor.policy.claims.wishes import Wish, Wishes, titles
from provisor.policy.state.phases import STARTING

_UNPUBLISHED = Published()
_MOST_WEIGHT = 100  # of a node preference


def counted(
    snapshot: Snapshot, objects: DeviceObjects, evaluate: Evaluate | None, *, claimed: bool
) -> Snapshot:
    """`claimed` says whether any pod has a claim. Without `evaluate`, selectors are not modelled."""
    owners = snapshot.provisioners
    declared = any(device.slice for owner in owners for device in owner.template.devices)
    caps = snapshot.settings.limits, *(owner.limits for owner in owners)
    limited = any(name.endswith(DEVICES) for each in caps for name in each.resources)
    if not (claimed or objects.classes or declared or limited):
        return snapshot
    return _Counting(snapshot, objects, evaluate).snapshot()


def _selects_nothing(expression: str, device: Slice) -> bool:
    return False


class _Counting:
    def __init__(self, snapshot: Snapshot, objects: DeviceObjects, evaluate: Evaluate | None) -> None:
        self._snapshot, self._objects = snapshot, objects
        self._pools = inventories.pools_of(objects.slices)
        self._machines = {
            each.status.provider_id: each for each in snapshot.machines if each.status.provider_id
        }
        devices = (device for owner in snapshot.provisioners for device in owner.template.devices)
        resource_of = KNOWN_DRIVERS | {each.slice.driver: each.resource for each in devices if each.slice}
        backing = asks.backing_classes(objects.classes)
        self._resources = resources = frozenset({*resource_of.values(), *backing})
        asking = {
            spec for spec in {pod.spec for pod in snapshot.pods} if not resources.isdisjoint(spec.requests)
        }
        pods = [
            pod for pod in snapshot.pods if (pod.device_claims or pod.spec in asking) and not pod.finished
        ]
        # These stand for pods to come.
        templates = [each.pod for group in snapshot.groups for each in group.pod_sets if each.pod]
        templates += (_as_pod(each) for each in snapshot.daemons if each.device_claims)
        wishes = Wishes(snapshot, pods, objects, self._pools, sorted(resources), backing, evaluate)
        self._wishes = {pod: wishes.of(pod) for pod in (*pods, *templates)}
        modelled = (wish for wish in self._wishes.values() if not wish.unmodelled)
        wanted = {ask for wish in modelled for ask in (wish.ask, wish.whole) if ask.requests}
        used = {name for pod in self._wishes for name in pod.spec.requests if name in backing}
        self._terms = Terms(
            FrozenMap(sorted((asks.name_of(ask), ask) for ask in wanted)),
            FrozenMap(resource_of),
            # Every class serves a resource of its own name, which is counted only once it is asked for.
            FrozenMap(
                {
                    name: each
                    for name, each in backing.items()
                    if name in used or name == each.extended_resource
                }
            ),
            evaluate or _selects_nothing,
        )
        self._evaluates = evaluate is not None
        # Unless a selector reads what names a single device, the nodes of a type are judged once for all.
        expressions = {each for ask in wanted for need in ask.needs for each in need.selectors}
        self._names_devices = any(map(reads_identity, expressions))
        self._bound: dict[str, list[Pod]] = defaultdict(list)
        for pod in pods:
            self._bound[pod.node].append(pod)
        self._sold = self._types()
        self._type_sites = {
            each.hardware: sites.of_type(each.hardware, self._terms)
            for sold in self._sold.values()
            for each in sold.values()
        }
        self._node_sites = {node.name: found for node in snapshot.nodes if (found := self._site(node))}
        every = *self._type_sites.values(), *(site for site, _ in self._node_sites.values())
        self._fits = {site: site.fit for site in dict.fromkeys(every)}
        columns = Columns(self._terms, self._fits)
        self._needs = {name: Resources(needs) for name, needs in columns.needs.items()}
        self._room = {site: columns.room(site) for site in self._fits}
        self._specs: dict[tuple[PodSpec, asks.Ask, asks.Ask], tuple[PodSpec, Counted, str]] = {}
        self._unjudged: dict[str, set[asks.Ask]] = defaultdict(set)  # by resource

    def snapshot(self) -> Snapshot:
        snapshot = self._snapshot
        pods = {pod: new for pod, wish in self._wishes.items() if (new := self._pod(pod, wish)) is not pod}
        return replace(
            snapshot,
            pods=tuple([pods.get(pod, pod) for pod in snapshot.pods]) if pods else snapshot.pods,
            nodes=tuple(self._node(node, pods) for node in snapshot.nodes),
            machines=tuple(map(self._machine, snapshot.machines)) if snapshot.dry_run else snapshot.machines,
            catalogs=FrozenMap({name: self._catalog(name, each) for name, each in snapshot.catalogs.items()}),
            daemons=tuple(self._daemon(each, pods) for each in snapshot.daemons),
            groups=tuple(_with_pods(each, pods) for each in snapshot.groups),
        )

    # What there is.

    def _types(self) -> dict[str, dict[str, Sold]]:
        snapshot, publishing = self._snapshot, defaultdict(list)
        for node in snapshot.nodes:
            machine, published = self._machines.get(node.provider_id), self._pools.by_node.get(node.name)
            if machine and published and published.devices:
                publishing[machine.provisioner].append((machine, published))
        return {
            each.name: inventories.types_of(
                each, catalog, publishing[each.name], self._resources, dry_run=snapshot.dry_run
            )
            for each in snapshot.provisioners
            if (catalog := snapshot.catalogs.get(each.name))
        }

    @cached_property
    def _allocated(self) -> set[tuple[str, str, str]]:
        return {device for claim in self._objects.claims.values() for device in claim.devices or ()}

    def _site(self, node: Node) -> tuple[Site, NodeDevices] | None:
        published = self._pools.by_node.get(node.name, _UNPUBLISHED)
        plugins = Resources(
            {name: node.allocatable[name] for name in self._resources if node.allocatable[name]}
        )
        devices = published.devices if self._names_devices else published.alike
        hardware, found = Hardware(devices, plugins), NodeDevices(node.allocatable, published.anonymous)
        machine = self._machines.get(node.provider_id)
        launched = machine and machine.status.phase in STARTING and machine.status.launched
        if (
            machine
            and launched
            and (sold := self._sold.get(machine.provisioner, {}).get(launched.instance_type))
        ):
            needed = self._needed_drivers(machine, node, sold.hardware)
            hardware, found = sites.while_starting(
                machine, hardware, sold.hardware, needed, self._terms, found
            )
        if not (hardware.devices or hardware.plugins):
            return None
        if hardware.devices != devices:
            published = _UNPUBLISHED
        wishes = ((self._wishes[pod], pod.spec.requests) for pod in self._bound.get(node.name, ()))
        bound = ((asks.name_of(wish.ask), wish, requests) for wish, requests in wishes)
        return sites.of_node(sites.layout_of(hardware, self._terms), published, self._allocated, bound), found

    def _needed_drivers(self, machine: Machine, node: Node, expected: Hardware) -> set[str]:
        """Those that a starting Machine was bought for, unless they publish what cannot be counted."""
        planned = {self._ask_of[entry.uid] for entry in machine.pods if entry.uid in self._ask_of}
        needed = sites.drivers_for(planned, expected, self._terms)
        needed.update(name.removesuffix(DEVICES) for name in machine.requests if name.endswith(DEVICES))
        needed.update(each.slice.driver for each in machine.template.devices if each.slice)
        return needed - {each.device.driver for each in self._pools.unmodelled.get(node.name, ())}

    @cached_property
    def _ask_of(self) -> dict[str, str]:
        return {pod.uid: asks.name_of(wish.whole) for pod, wish in self._wishes.items()}

    # Pods.

    def _pod(self, pod: Pod, wish: Wish) -> Pod:
        if wish.unmodelled and pod.group and not pod.node:
            # The scheduler may well find its devices, so it must not keep its gang from nodes that exist.
            name = f"{UNJUDGED}{', '.join(wish.unmodelled)}".replace("/", " ")
            self._unjudged[name].add(wish.ask)
            spec = _with(pod.spec, Resources({name: 1}))
            return replace(pod, spec=spec, volumes=(*pod.volumes, *wish.ties), counted=Counted(pod.spec))
        if wish.problem or wish.unmodelled:
            held = self._held(pod) if wish.problem and pod.node else NOTHING
            spec = _with(pod.spec, held, wish.unmodelled)
            return replace(pod, spec=spec, problem=pod.problem or wish.problem, counted=Counted(pod.spec))
        if (key := (pod.spec, wish.ask, wish.whole)) not in self._specs:
            self._specs[key] = self._spec(*key)
        spec, found, fault = self._specs[key]
        if wish.served:
            spec = replace(spec, requests=spec.requests - wish.served)
        if spec == pod.spec and not (wish.ties or fault):
            return pod
        problem = pod.problem or (fault and f"for its {titles(pod)}, {fault}")
        return replace(pod, spec=spec, volumes=(*pod.volumes, *wish.ties), problem=problem, counted=found)

    def _held(self, pod: Pod) -> Resources:
        """The devices of a pod's own claims, which count though their template or class has gone."""
        own = (f"{pod.namespace}/{each.claim}" for each in pod.device_claims if each.template)
        claims = filter(None, map(self._objects.claims.get, own))
        drivers = (driver for claim in claims for driver, _, _ in claim.devices or ())
        names = (name for each in drivers for name in (each + DEVICES, self._terms.resource_of.get(each)))
        return Resources(Counter(filter(None, names)))

    def _spec(self, spec: PodSpec, ask: asks.Ask, whole: asks.Ask) -> tuple[PodSpec, Counted, str]:
        if not whole.requests:
            return _with(spec, NOTHING), Counted(spec), ""
        name, needs = asks.name_of(whole), self._needs[asks.name_of(ask)] if ask.requests else NOTHING
        met = {site.layout: parts for site, fit in self._fits.items() if (parts := fit.parts.get(name))}
        choice = sum(min(part.devices.bit_count() for part in parts) for parts in met.values())
        found = Counted(spec, name if name in self._needs[name] else "", choice)
        return (
            _with(spec, needs, (), self._preferences(name, whole)),
            found,
            self._fault(spec, name, bool(met)),
        )

    def _fault(self, spec: PodSpec, name: str, is_met: bool) -> str:
        """A selector that fails on one node makes the scheduler give up on all of them."""
        if not any(site.layout.views[name].error for site in self._fits):
            return ""
        for node in self._snapshot.nodes:
            site, found = self._node_sites.get(node.name, (None, None))
            error = site.layout.views[name].error if site and found and found.slices else ""
            lasting = [taint for taint in node.taints if taint.key not in keys.OUR_TAINTS]
            if error and spec.admits(node.labels, lasting, node.name):
                return f"{error}, on a device of Node {node.name}; the scheduler then tries no other node"
        for sold in () if is_met else self._sold.values():
            for kind, each in sold.items():
                if error := self._type_sites[each.hardware].layout.views[name].error:
                    return f"{error}, on the slices that are declared for {kind}"
        return ""

    def _preferences(self, name: str, ask: asks.Ask) -> tuple[NodePreference, ...]:
        """An earlier alternative of `firstAvailable` is a preference for the types that meet it."""
        if all(len(options) == 1 for options in ask.requests):
            return ()
        ranks: dict[str, int] = {}
        for kind, each in (item for sold in self._sold.values() for item in sold.items()):
            site = self._type_sites[each.hardware]
            if parts := site.fit.parts.get(name):
                listed = site.layout.views[name].requests
                ranks[kind] = sum(options.index(part) for options, part in zip(listed, parts, strict=True))
        return tuple(
            NodePreference(
                NodeTerm(
                    (
                        Requirement(
                            keys.INSTANCE_TYPE, "In", tuple(sorted(k for k in ranks if ranks[k] <= rank))
                        ),
                    )
                ),
                _MOST_WEIGHT,
            )
            for rank in sorted(set(ranks.values()))[:-1]
        )

    def _daemon(self, daemon: Daemon, pods: Mapping[Pod, Pod]) -> Daemon:
        if not daemon.device_claims:
            return daemon
        # It is expected on nodes that lack its devices too, where it must not be charged for a plugin's.
        requests = pods[_as_pod(daemon)].spec.requests
        added = {name: n for name, n in requests.items() if name.startswith(CLAIM) or name.endswith(DEVICES)}
        return replace(daemon, spec=replace(daemon.spec, requests=daemon.spec.requests + added))

    # Nodes and types.

    def _node(self, node: Node, pods: Mapping[Pod, Pod]) -> Node:
        """Its allocatable is what is free and what its pods request, whichever devices they were given."""
        site, found = self._node_sites.get(node.name, (None, None))
        room = dict(self._room[site]) if site else {}
        room |= {name: PLENTY for name, wanted in self._unjudged.items() if self._may_serve(node, wanted)}
        bound = self._bound.get(node.name, ())
        if not (room or found or any(pod in pods for pod in bound)):
            return node
        asked = Resources.total(pods.get(pod, pod).spec.requests for pod in bound)
        added = asked - Resources.total(pod.spec.requests for pod in bound)
        allocatable = {
            **(node.allocatable + added),
            **{name: max(0, free) + asked[name] for name, free in room.items()},
        }
        found = (
            replace(found, turns=self._fits[site].turns) if site and found else NodeDevices(node.allocatable)
        )
        return replace(node, allocatable=Resources.of(allocatable), devices=found)

    def _may_serve(self, node: Node, wanted: Iterable[asks.Ask]) -> bool:
        """Whether a node reaches some device for each request, as far as that can be told."""
        odd = (each.device for name in (node.name, "") for each in self._pools.unmodelled.get(name, ()))
        devices = {*self._pools.by_node.get(node.name, _UNPUBLISHED).devices, *odd}

        def is_found(options: Sequence[asks.Need]) -> bool:
            if options[0].resource or not self._evaluates:
                return bool(options[0].resource or devices)
            return any(
                passes(each, need.selectors, self._terms.evaluate) for need in options for each in devices
            )

        return any(all(map(is_found, ask.requests)) for ask in wanted)

    def _machine(self, machine: Machine) -> Machine:
        """One that was made up for a Node in a file counts that Node's devices against limits."""
        if not (published := self._pools.by_node.get(machine.status.node)) or not machine.status.capacity:
            return machine
        capacity, counts = machine.status.capacity, by_driver(published.devices).items()
        for driver, count in counts:
            names = driver + DEVICES, self._terms.resource_of.get(driver)
            capacity = capacity.at_least({name: count for name in names if name})
        return replace(machine, status=replace(machine.status, capacity=capacity))

    def _catalog(self, name: str, catalog: Catalog) -> Catalog:
        sold = self._sold.get(name, {})
        added = {
            kind: room for kind, each in sold.items() if (room := self._room[self._type_sites[each.hardware]])
        }
        changed = {
            kind: each.kind
            for kind, each in sold.items()
            if kind in added or each.kind is not catalog.by_name[kind]
        }

        def build() -> Catalog:
            types = (
                replace(
                    new,
                    capacity=new.capacity.at_least(added.get(new.name, NOTHING)),
                    allocatable=new.allocatable.at_least(added.get(new.name, NOTHING)),
                )
                if (new := changed.get(kind.name))
                else kind
                for kind in catalog.types
            )
            return Catalog(catalog.name, tuple(types), catalog.remarks)

        return (
            catalog.derived.get(("counted", name), ("counted", changed, added), build) if changed else catalog
        )


@lru_cache(maxsize=32768)
def _with(
    spec: PodSpec,
    needs: Resources,
    unmodelled: tuple[str, ...] = (),
    preferences: tuple[NodePreference, ...] = (),
) -> PodSpec:
    return replace(
        spec,
        requests=spec.requests + needs,
        node_preferences=(*spec.node_preferences, *preferences),
        unmodelled=(*(each for each in spec.unmodelled if each != UNCOUNTED), *unmodelled),
    )


def _as_pod(daemon: Daemon) -> Pod:
    return Pod(daemon.namespace, daemon.name, daemon.spec, device_claims=daemon.device_claims)


def _with_pods(group: PodGroup, pods: Mapping[Pod, Pod]) -> PodGroup:
    if not any(each.pod in pods for each in group.pod_sets):
        return group
    sets = (replace(each, pod=pods.get(each.pod, each.pod)) if each.pod else each for each in group.pod_sets)
    return replace(group, pod_sets=tuple(sets))
