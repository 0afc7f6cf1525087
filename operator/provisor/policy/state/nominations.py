"""The one owner of "this pod has room on that host", so that no pod is bought for twice.

On a Machine that is not Ready, a nomination is stored in `spec.pods`, which only this file edits. On an
open node it lasts for one decision, unless the pod's `nominatedNodeName` or a booking brings it back.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from provisor.model.machines import Machine, Phase, PlannedPod
from provisor.model.pods import Pod
from provisor.model.resources import Resources
from provisor.policy.state import hosts
from provisor.policy.state.changes import Changes


def comes_back(pod: Pod) -> bool:
    """Whether evicting a bound pod will bring a successor that does not exist yet."""
    if pod.owner is None or pod.tied_to_node or pod.finished or pod.detached:
        return False
    return pod.deleted is None or pod.stateful


class Nominations:
    def __init__(self, changes: Changes) -> None:
        self._changes, self._cluster = changes, changes.cluster
        self._hosts: dict[str, str] = {}
        self._by_host: dict[str, set[str]] = defaultdict(set)
        self._confirmed: set[str] = set()
        self._withheld: set[str] = set()
        self._kept: set[str] = set()
        self.hosts: Mapping[str, str] = self._hosts  # by pod uid
        self.confirmed: Collection[str] = self._confirmed  # uids of pods whose host could take them now
        self.withheld: Collection[str] = self._withheld  # uids of pods that steering must not let in yet
        self.kept_reserved: Collection[str] = self._kept  # Machines whose reservation must not be lifted yet

    def __contains__(self, pod: Pod) -> bool:
        return pod.uid in self._hosts

    def uids_on(self, host: str) -> Collection[str]:
        return self._by_host.get(host, ())

    def are_confirmed(self, pods: Iterable[Pod]) -> bool:
        return all(pod.uid in self._confirmed for pod in pods)

    def checkpoint(self) -> Callable[[], None]:
        """Returns a function that undoes every change from here on."""
        sets = self._confirmed, self._withheld, self._kept
        before, copies = self._hosts.copy(), [each.copy() for each in sets]

        def roll_back() -> None:
            self._hosts.clear()
            self._by_host.clear()
            for uid, host in before.items():
                self._hosts[uid] = host
                self._by_host[host].add(uid)
            for current, copy in zip(sets, copies, strict=True):
                current.clear()
                current.update(copy)

        return roll_back

    # Nominating.

    def restore(self) -> None:
        """Read the stored nominations, and withdraw those that their node turns out to have no room for."""
        cluster = self._cluster
        living = (machine for machine in cluster.stored_unsettled if machine.deleted is None)
        for machine in sorted(
            (machine for machine in living if machine.status.phase != Phase.READY),
            key=lambda machine: (machine.status.phase == Phase.PENDING, machine.created, machine.name),
        ):
            planned = (cluster.pods.get(entry.uid) for entry in machine.pods if entry.uid not in self._hosts)
            awaited = [pod for pod in planned if pod and self._is_awaited(machine, pod)]
            self.hold(awaited, cluster.host_name(machine))
            self._withdraw_left_over(machine, awaited)
        for pod in cluster.unbound:
            if pod.selected_node and pod.selected_node in cluster.nodes:
                # The scheduler has chosen the node, and binds the pod once its volumes are made.
                self.hold([pod], pod.selected_node)

    def _is_awaited(self, machine: Machine, pod: Pod) -> bool:
        if not pod.node:
            return pod.waiting
        source = self._cluster.machine_of(pod.node)
        return bool(
            source and comes_back(pod) and (source.deleted is not None or source.name in machine.replaces)
        )

    def _withdraw_left_over(self, machine: Machine, pods: Sequence[Pod]) -> None:
        """Withdraw what does not fit: the node is smaller than the catalog said, or others took the room."""
        cluster, node = self._cluster, self._cluster.node_of(machine)
        if not (pods and node and node.ready) or machine.status.phase == Phase.LAUNCHED:
            return
        node = hosts.once_started(node, machine)
        room, left_over = hosts.free_room(cluster, node, hosts.absent_daemons(cluster, node)), []
        if not Resources.total(pod.spec.requests for pod in pods).beyond(room):
            return
        for pod in pods:
            if pod.spec.requests.beyond(room):
                left_over.append(pod)
            else:
                room -= pod.spec.requests
        self.withdraw(left_over)
        # A node that is too small only beside other pods has helped those.
        bare = hosts.bare_room(cluster, node)
        too_large = (pod for pod in left_over if pod.spec.requests.beyond(bare))
        self._changes.note_setbacks(
            machine.name, too_large, f"Machine {machine.name} had less room than was planned"
        )

    def hold(self, pods: Iterable[Pod], host: str) -> None:
        """Keep room on a host for this decision."""
        nominees = self._by_host[host]
        for pod in pods:
            if (earlier := self._hosts.get(pod.uid)) is not None:
                self._by_host[earlier].discard(pod.uid)
            self._hosts[pod.uid] = host
            nominees.add(pod.uid)

    def hold_if_fits(self, pod: Pod, host: str) -> None:
        """Keep and confirm room on an open node, if the pod still fits there."""
        cluster = self._cluster
        node = hosts.usable_node(cluster, host) if hosts.is_open(cluster, host) else None
        if node and pod.spec.admits(node.labels, node.taints, host):
            nominees = (cluster.pods[uid] for uid in self.uids_on(host))
            if not pod.spec.requests.beyond(hosts.free_room(cluster, node, nominees)):
                self.hold([pod], host)
                self._confirmed.add(pod.uid)

    def assign(self, machine: Machine, ordered: Sequence[tuple[int, Pod]], requests: Resources) -> None:
        """Store nominations on a Machine, each with its place in the plan, and add `requests` to its own."""
        fresh = {pod.uid for _, pod in ordered}
        # Pods that are gone are forgotten, so that a node that is reserved for long keeps a short list.
        earlier = (each for each in machine.pods if each.uid in self._cluster.pods and each.uid not in fresh)
        entries = [PlannedPod(pod.namespace, pod.name, pod.uid, order) for order, pod in ordered]
        shapes = {*machine.workloads, *(self._cluster.shape_of(pod) for _, pod in ordered)}
        self._changes.edit_machine(
            machine.name,
            pods=(*earlier, *entries),
            requests=machine.requests + requests.lasting(),
            workloads=tuple(sorted(shapes)),
        )
        self.hold((pod for _, pod in ordered), self._cluster.host_name(machine))

    def transfer(self, uid: str, pod: Pod, machine: Machine) -> None:
        """Give a pod the entry that a Machine has for its predecessor or stand-in."""
        entries = (
            PlannedPod(pod.namespace, pod.name, pod.uid, entry.order) if entry.uid == uid else entry
            for entry in self._cluster.machines[machine.name].pods
        )
        self._changes.edit_machine(machine.name, pods=tuple(entries))
        self.hold([pod], self._cluster.host_name(machine))
        self._forget(uid)

    def confirm(self, pod: Pod) -> None:
        """Check a nomination on a Machine that has started, and withdraw it if the Node is of no use."""
        cluster, host = self._cluster, self._hosts[pod.uid]
        machine = cluster.machine_of(host)
        if pod.selected_node == host:
            self._confirmed.add(pod.uid)
        if pod.selected_node == host or machine is None or hosts.is_starting(cluster, host):
            return
        node = hosts.usable_node(cluster, host)
        stored = any(entry.uid == pod.uid for entry in machine.pods)
        if node and stored and pod.spec.admits(node.labels, node.taints, host):
            self._confirmed.add(pod.uid)
        else:
            self.withdraw([pod])
            self._changes.note_setbacks(
                machine.name, [pod], f"the Node of Machine {machine.name} cannot take it"
            )

    def confirm_on_open_nodes(self, pods: Iterable[Pod]) -> None:
        """Confirm the room that this decision's plan found on open nodes."""
        for pod in pods:
            host = self._hosts.get(pod.uid)
            if host and hosts.is_open(self._cluster, host) and hosts.usable_node(self._cluster, host):
                self._confirmed.add(pod.uid)

    # Taking back.

    def withdraw(self, pods: Sequence[Pod]) -> None:
        """Take back nominations that failed. Their pods are solved again once that is stored."""
        if pods:
            self._remove_entries(pods)
            self._changes.solve_now()

    def release(self, pods: Iterable[Pod]) -> None:
        """Take back nominations that are no longer wanted. Their room is free at once."""
        pods = [pod for pod in pods if pod.uid in self._hosts]
        self._remove_entries(pods)
        for pod in pods:
            self._forget(pod.uid)

    def _forget(self, uid: str) -> None:
        self._confirmed.discard(uid)
        if (host := self._hosts.pop(uid, None)) is not None:
            self._by_host[host].discard(uid)

    def _remove_entries(self, pods: Iterable[Pod]) -> None:
        by_host: dict[str, dict[str, Resources]] = defaultdict(dict)
        for pod in pods:
            by_host[self._hosts[pod.uid]][pod.uid] = pod.spec.requests
        for host, requests in by_host.items():
            if (machine := self._cluster.machine_of(host)) and not hosts.is_open(self._cluster, host):
                freed = Resources.total(
                    requests[entry.uid] for entry in machine.pods if entry.uid in requests
                )
                self._changes.edit_machine(
                    machine.name,
                    pods=tuple(entry for entry in machine.pods if entry.uid not in requests),
                    requests=(machine.requests - freed).at_least({}),
                )

    # Reservations.

    def keep_reserved(self, machines: Iterable[str]) -> None:
        """Keep steering from lifting the reservation of these Machines in this decision."""
        self._kept.update(machines)

    def withhold(self, pods: Iterable[Pod]) -> None:
        """Keep pods that have no gate off their Machines, by the reservation, which must then last."""
        for pod in pods:
            self._withheld.add(pod.uid)
            if (host := self._hosts.get(pod.uid)) and (machine := self._cluster.machine_of(host)):
                self._kept.add(machine.name)
