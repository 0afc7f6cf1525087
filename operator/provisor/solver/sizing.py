"""Turn whatever a node can run out of into columns of integers.

Beside the requested resources there is one column for each volume driver, and one for each device whose
bins can be too fragmented for a request that its count allows.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from provisor.model.pods import Daemon, Pod
from provisor.model.resources import MEMORY, NODES, Resources
from provisor.solver.arrays import amounts, ints, to_bits, unpacked
from provisor.solver.hosts import Region
from provisor.solver.kernels.tables import PLENTY, Ints
from provisor.solver.node_filters import Shapes, devices
from provisor.solver.pod_classes import PodClasses
from provisor.solver.spare import capacity_named


class Share(NamedTuple):
    """Something that a node is charged for once, however many of its pods use it."""

    name: Hashable
    column: int
    amount: int


class Sizing:
    def __init__(self, shapes: Shapes, pod_classes: PodClasses) -> None:
        self._shapes = shapes
        pods = [profile.pod for profile in pod_classes.profiles]
        self._levels = self._region_sizes(pods)
        self.names = sorted(set().union(*pod_classes.requests, [MEMORY] if self._levels else []))
        self.drivers = sorted({volume.driver for pod in pods for volume in pod.volumes} - {""})
        self._shared_volumes = self._volumes_in_common(pod_classes) if self.drivers else set()
        self.titles = [*self.names, *(f"volume attachments of {driver}" for driver in self.drivers)]
        self.daemon_requests = [
            Resources.total(daemon.spec.requests for daemon in daemon_set)
            for daemon_set in shapes.daemon_sets
        ]
        free = [*map(self._free, self.names), *map(self._attachments, self.drivers)]
        need = [
            amounts([each.get(name, 0) for each in pod_classes.requests], PLENTY + 1) for name in self.names
        ]
        need += [np.zeros(len(pod_classes.requests), np.int64)] * len(self.drivers)
        # The scheduler looks only at what a pod asks for, so a node may be overfull in the rest.
        self._overfull_memory = to_bits(free[self.names.index(MEMORY)] < 0) if self._levels else 0
        self._overfull_bins: dict[str, int] = defaultdict(int)
        self.exact = len(free)  # the columns from here on err on the safe side
        for name, size, weights in self._awkward_bins(pod_classes):
            self.titles.append(f"bins of {name}")
            free.append(self._free_bins(name, size, weights))
            need.append(amounts([weights.get(each[name], 0) for each in pod_classes.requests]))
            self._overfull_bins[name] |= to_bits(free[-1] < 0)
        self.free = np.maximum(np.column_stack(free), 0) if free else np.zeros((shapes.size, 0), np.int64)
        self.need = np.column_stack(need) if need else np.zeros((len(pod_classes.requests), 0), np.int64)

    def _free(self, name: str) -> Ints:
        shapes = self._shapes
        if whole := capacity_named(name):
            offered = (
                np.ones(shapes.offers, np.int64)
                if whole == NODES
                else shapes.market.amount("capacity", whole)
            )
            return np.concatenate([offered, np.zeros(shapes.host_table.size, np.int64)])
        free = np.concatenate([shapes.market.amount("allocatable", name), shapes.host_table.free(name)])
        free -= amounts([each[name] for each in self.daemon_requests])[shapes.daemon_set]
        if name == MEMORY:
            regions = [_regions_of(daemon_set) for daemon_set in shapes.daemon_sets]
            free -= amounts([sum(each.values()) for each in regions])[shapes.daemon_set]
            for host, summary in shapes.host_table.with_regions:
                at = shapes.offers + host
                for region, size in summary.regions.items():
                    free[at] -= max(0, min(size, PLENTY) - regions[shapes.daemon_set[at]].get(region, 0))
        return free

    def _attachments(self, driver: str) -> Ints:
        on_hosts = [
            each.host.node.attach_limits.get(driver, PLENTY) - len(each.volumes.get(driver, ()))
            for each in self._shapes.host_table.summaries
        ]
        return np.concatenate([self._shapes.market.amount("attach_limits", driver), amounts(on_hosts)])

    def _volumes_in_common(self, pod_classes: PodClasses) -> set[tuple[str, str]]:
        users: Counter[tuple[str, str]] = Counter()
        for alike_pods in pod_classes.replicas:
            for volume in alike_pods[0].volumes:
                users[volume.driver, volume.id] += len(alike_pods)
        attached = {
            (driver, name)
            for summary in self._shapes.host_table.summaries
            for driver, names in summary.volumes.items()
            for name in names
        }
        return {volume for volume, count in users.items() if volume[0] and (count > 1 or volume in attached)}

    def _region_sizes(self, pods: list[Pod]) -> dict[Region, list[int]]:
        sizes: dict[Region, set[int]] = defaultdict(set)
        for pod in pods:
            for name, size in pod.spec.shared_memory.items():
                sizes[pod.namespace, name].add(size)
        if sizes:
            others = [each.regions for each in self._shapes.host_table.summaries]
            for regions in (*others, *map(_regions_of, self._shapes.daemon_sets)):
                for region in regions.keys() & sizes.keys():
                    sizes[region].add(regions[region])
        return {region: sorted(each) for region, each in sizes.items()}

    def region_shares(self, region: Region, size: int) -> Iterator[Share]:
        """A region is charged at the largest size that any pod states, so each step up is a share."""
        below = 0
        for level in self._levels.get(region, ()):
            if level <= size:
                yield Share((region, level), self.names.index(MEMORY), min(level - below, PLENTY))
            below = level

    def volume_shares(self, driver: str, names: set[str]) -> Iterator[Share]:
        for name in sorted(names):
            if (driver, name) in self._shared_volumes:
                yield Share((driver, name), len(self.names) + self.drivers.index(driver), 1)

    def beyond_requests(self, pod: Pod) -> tuple[tuple[int, ...], tuple[Share, ...]]:
        """What the pod's volumes and shared memory add to each column, and which parts it can share."""
        if not (pod.volumes or pod.spec.shared_memory):
            return (), ()
        extra, shares = [0] * len(self.titles), list[Share]()
        for column, driver in enumerate(self.drivers, len(self.names)):
            names = {volume.id for volume in pod.volumes if volume.driver == driver}
            extra[column] = len(names)
            shares += self.volume_shares(driver, names)
        for name, size in sorted(pod.spec.shared_memory.items()):
            for share in self.region_shares((pod.namespace, name), size):
                extra[share.column] += share.amount
                shares.append(share)
        return tuple(extra), tuple(shares)

    def overfull_for(self, pod: Pod) -> int:
        """The shapes that are overfull in something that the pod uses, though it might add nothing."""
        shapes = self._overfull_memory if pod.spec.shared_memory else 0
        for name, overfull in self._overfull_bins.items():
            shapes |= overfull if pod.spec.requests[name] else 0
        return shapes

    def _awkward_bins(self, pod_classes: PodClasses) -> Iterator[tuple[str, int, dict[int, int]]]:
        for name in sorted({name for spec in pod_classes.constraints for name, _ in devices(spec)}):
            for size in sorted({bins.size for bins in self._shapes.bins(name)}):
                valid = [bins for bins in self._shapes.bins(name) if bins.size == size]
                wanted = {each[name] for each in pod_classes.requests}
                asked = {amount for amount in wanted if any(bins.allows(amount) for bins in valid)}
                asked.update(daemon.spec.requests[name] for daemon in self._shapes.daemons)
                for summary in self._shapes.host_table.summaries:
                    asked.update(amount for resource, amount in summary.requested if resource == name)
                weights = bin_weights(size, asked)
                if any(weight > amount for amount, weight in weights.items()):
                    yield name, size, weights

    def _free_bins(self, name: str, size: int, weights: dict[int, int]) -> Ints:
        shapes = self._shapes
        on_hosts = [
            each.host.node.allocatable[name]
            - sum(
                weights[amount] * pods
                for (resource, amount), pods in each.requested.items()
                if resource == name
            )
            for each in shapes.host_table.summaries
        ]
        free = np.concatenate([shapes.market.amount("allocatable", name), amounts(on_hosts)])
        free -= ints(
            [sum(weights[d.spec.requests[name]] for d in daemon_set) for daemon_set in shapes.daemon_sets]
        )[shapes.daemon_set]
        binned = sum(members for bins, members in shapes.bins(name).items() if bins.size == size)
        return np.where(unpacked([binned], shapes.size)[0], free, PLENTY)


def bin_weights(size: int, requests: set[int]) -> dict[int, int]:
    """Round requests up until each divides the next. Such pieces always fit when their sum does.

    Single units weigh nothing here: they fill any gap, and the plain count covers them.
    """
    pieces, step = {0: 0, 1: 0}, size
    for piece in sorted({amount % size for amount in requests} - {0, 1}, reverse=True):
        step = pieces[piece] = next(each for each in range(piece, step + 1) if step % each == 0)
    return {amount: amount - amount % size + pieces[amount % size] for amount in requests}


def _regions_of(daemon_set: list[Daemon]) -> dict[Region, int]:
    regions: dict[Region, int] = {}
    for daemon in daemon_set:
        for name, size in daemon.spec.shared_memory.items():
            regions[daemon.namespace, name] = max(size, regions.get((daemon.namespace, name), 0))
    return regions
