"""The Provider for Cluster API."""

import json
import logging
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from math import inf

from msgspec.structs import replace

from provisor.api.units import read_time
from provisor.cloud.clusterapi import holds, machines, names
from provisor.cloud.clusterapi.bodies import annotations_of, is_deleted, labels_of, name_of
from provisor.cloud.clusterapi.launcher import Launcher
from provisor.cloud.clusterapi.management import RIGHTS, Management
from provisor.cloud.clusterapi.manifests import launch_label
from provisor.cloud.clusterapi.offers import Market, unguarded
from provisor.cloud.provider import Clock, CloudError, Options, Pace
from provisor.kube import Body, Client, Forbidden, KubeError, NoCluster, NotFound
from provisor.model import keys
from provisor.model.catalog import Catalog
from provisor.model.errors import InvalidInput, ProvisorError
from provisor.model.instances import (
    Failure,
    FailureKind,
    Instance,
    InstanceState,
    LaunchRequest,
    LaunchResult,
    Notice,
)
from provisor.model.provisioners import Provisioner
from provisor.model.reasons import Code, Reason

log = logging.getLogger(__name__)

OPTIONS = {
    "kubeconfig": "the management cluster's, if it is not the workload cluster",
    "namespace": "the namespace of the Cluster",
    "refresh-seconds": "how often the management cluster is read",
}
ABANDONED_SECONDS = 120.0  # a launch that is still wanted is sent again far sooner
_REMEMBERED_SECONDS = 120.0  # a Machine that has gone is still listed
_THREADS = 8


class ClusterApi:
    def __init__(self, options: Options, clock: Clock) -> None:
        if options.catalog:
            cause = "the provider clusterapi sells MachineDeployments, at the prices in their annotations"
            raise InvalidInput(field="--catalog", cause=cause, fix="remove it")
        every = max(0.1, options.seconds("refresh-seconds", 5.0))
        self.pace = Pace(
            listing=every, notices=inf, catalog=every, check=2 * every, visibility=30.0, shutdown=600.0
        )
        self._management = Management(_connect(options), options.cluster, options.values.get("namespace", ""))
        self._launcher = Launcher(self._management, self._read_market)
        self._clock, self._started_at = clock, clock()
        self._lock, self._reading = threading.Lock(), threading.Lock()
        self._market: Market | None = None
        self._catalogs: dict[str, Catalog] = {}
        self._warned: set[str] = set()
        self._seen: dict[str, Instance] = {}
        self._gone_at: dict[str, float] = {}
        self._sent_at: dict[str, float] = {}  # by launch label; infinity while it is under way

    def check(self, provisioner: Provisioner) -> list[Reason]:
        if settings := json.loads(provisioner.template.provider):
            cause = f"Cluster API takes no settings, and it has {', '.join(settings)}"
            return [Reason(Code.INVALID_SPEC, f"spec.provider: {cause}; remove them")]
        try:
            market = self.market()
        except ProvisorError as error:
            return [Reason(Code.CLOUD_UNAVAILABLE, _failure(error).message)]
        if market.hold:
            return [market.hold]
        suitable, catalog = market.suitable(provisioner), market.catalog(provisioner)
        if suitable:
            held = [each.hold for each in suitable if each.hold]
            return held[:5] if len(held) == len(suitable) else []
        if catalog.types and not market.any_allowed(provisioner):
            return []  # The core names the requirement at fault.
        nothing = f'no MachineDeployment of Cluster {catalog.name} has the label {names.OFFERING}: "true"'
        return [Reason(Code.NO_INSTANCE_TYPES, each) for each in catalog.remarks[:5] or [nothing]]

    def catalog(self, provisioner: Provisioner) -> Catalog:
        catalog = self.market().catalog(provisioner)
        with self._lock:
            # Equal catalogs are one object, with which Provisioners share what is worked out from it.
            catalog = next((each for each in self._catalogs.values() if each == catalog), catalog)
            self._catalogs[provisioner.name] = catalog
        return catalog

    def market(self) -> Market:
        """One reading serves every Provisioner that asks at about the same time."""
        with self._reading:
            market = self._market
            if market is None or self._clock() >= market.read_at + self.pace.catalog / 2:
                market = self._read_market()
            return market

    def launch(self, request: LaunchRequest) -> LaunchResult:
        label = launch_label(request.id)
        with self._lock:
            self._sent_at[label] = inf
        try:
            result = self._launcher.launch(request)
        except ProvisorError as error:
            result = LaunchResult(failures=(replace(_failure(error), kind=FailureKind.UNKNOWN),))
        finally:
            with self._lock:
                self._sent_at[label] = self._clock()
        with self._lock:
            self._seen = {each.id: each for each in result.instances} | self._seen
        for offer in self._market.offers.values() if self._market else ():
            used = any(each.instance_type == offer.kind.name for each in result.instances)
            if used and (warning := unguarded(offer)) and warning not in self._warned:
                self._warned.add(warning)
                log.warning(warning)
        return result

    def instances(self) -> list[Instance]:
        with self._lock:
            known = self._seen.keys() - self._gone_at.keys()
        try:
            cluster = self._management.cluster()
            listed = {
                name_of(e): machines.instance_of(e, cluster) for e in self._ours() if machines.is_finished(e)
            }
            # Nothing ends in a pause, in which `clusterctl move` takes Machines from servers that run on.
            missing = set() if holds.is_paused(cluster) else known - listed.keys()
            # One that has left the listing may only have been disowned, and its Node must then stay.
            gone = {name for name in missing if self._management.machine(name) is None}
        except ProvisorError as error:
            raise CloudError(_failure(error)) from error
        with self._lock:
            now = self._clock()
            ended = self._gone_at | dict.fromkeys(gone, now)
            self._gone_at = {
                n: at for n, at in ended.items() if n not in listed and now < at + _REMEMBERED_SECONDS
            }
            dropped = (missing | ended.keys()) - self._gone_at.keys()
            self._seen = {name: each for name, each in self._seen.items() if name not in dropped} | listed
            return [*listed.values(), *(_as_gone(self._seen[e]) for e in self._gone_at if e in self._seen)]

    def terminate(self, ids: Sequence[str]) -> dict[str, Failure]:
        try:
            cluster = self._management.cluster() if ids else None
        except ProvisorError as error:
            return dict.fromkeys(ids, _failure(error))

        def end(machine: Body) -> None:
            # It would run on, while provisor took it for ended and deleted its Node.
            if pause := holds.pause_of(machine, cluster):
                raise CloudError(Failure(FailureKind.CONFIG, pause.code, pause.message))
            machines.remove(self._management.client, machine)

        return self._for_ours(ids, end)

    def disown(self, ids: Sequence[str]) -> dict[str, Failure]:
        def let_go(machine: Body) -> None:
            labels = {names.LAUNCH: None, keys.PROVISIONER: None}
            patch = {"metadata": {"labels": labels, "annotations": {names.UNFINISHED: None}}}
            self._management.client.patch(names.MACHINE, name_of(machine), patch, self._management.namespace)

        return self._for_ours(ids, let_go)

    def notices(self) -> list[Notice]:
        return []

    def acknowledge(self, notices: Sequence[Notice]) -> None:
        """Cluster API sends none."""

    def tidy(self) -> None:
        """Clear up after interrupted launches: unmark what came, and delete what was never sent again."""
        horizon = self._clock() - ABANDONED_SECONDS
        with self._lock:
            self._sent_at = {label: at for label, at in self._sent_at.items() if at > horizon}
        try:
            marked = [e for e in self._ours() if names.UNFINISHED in annotations_of(e) and not is_deleted(e)]
            for each in filter(machines.is_finished, marked):
                with suppress(NotFound):
                    machines.mark_finished(self._management.client, each)
            if self._started_at > horizon:
                return  # The launches of the last leader may be about to be sent again.
            abandoned = [
                name_of(each)
                for each in marked
                if not machines.is_finished(each)
                and labels_of(each)[names.LAUNCH] not in self._sent_at
                and read_time(each["metadata"]["creationTimestamp"]) <= horizon
            ]
        except ProvisorError as error:
            raise CloudError(_failure(error)) from error
        for failure in self.terminate(abandoned).values():
            raise CloudError(failure)

    def data_ages(self) -> dict[str, float]:
        return {"machinedeployments": self._clock() - self._market.read_at} if self._market else {}

    def _read_market(self) -> Market:
        began = self._clock()
        market = self._market = Market(self._management.read(), began)
        return market

    def _ours(self) -> list[Body]:
        return [e for e in self._management.machines() if machines.is_ours(e, self._management.cluster_name)]

    def _for_ours(self, ids: Sequence[str], change: Callable[[Body], None]) -> dict[str, Failure]:
        def attempt(name: str) -> Failure | None:
            try:
                machine = self._management.machine(name)
                if machine and machines.is_ours(machine, self._management.cluster_name):
                    change(machine)
            except NotFound:
                return None
            except ProvisorError as error:
                return _failure(error)
            return None

        with ThreadPoolExecutor(_THREADS) as pool:
            return {name: failed for name, failed in zip(ids, pool.map(attempt, ids), strict=True) if failed}


def _connect(options: Options) -> Client:
    if not (kubeconfig := options.values.get("kubeconfig")):
        return options.client or Client.connect()
    try:
        return Client.connect(kubeconfig)
    except NoCluster as error:
        # Its own advice is to set KUBECONFIG, which names the workload cluster.
        cause = str(error).partition(". Set KUBECONFIG")[0]
        raise InvalidInput(cause=cause, fix="give the kubeconfig of the management cluster") from None


def _as_gone(instance: Instance) -> Instance:
    why = "its Machine of Cluster API was deleted"
    return replace(
        instance, state=InstanceState.TERMINATED, shutting_down=False, state_reason=why, waits_for=None
    )


def _failure(error: ProvisorError) -> Failure:
    if isinstance(error, CloudError):
        return error.failure
    if isinstance(error, Forbidden):
        return Failure(FailureKind.CONFIG, "Forbidden", f"{error}; {RIGHTS}")
    kind = FailureKind.UNKNOWN if isinstance(error, KubeError) else FailureKind.CONFIG
    return Failure(kind, type(error).__name__, str(error))
