"""Move out: end or hand over every machine, and leave no finalizer, gate, taint or cordon.

Each step can be repeated, so a run that was interrupted is finished by another.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from provisor.api.store import Store
from provisor.cloud import Provider
from provisor.controller import release
from provisor.controller.config import LEASE, Config, identity
from provisor.controller.lease_settings import find_lease
from provisor.controller.loop import Loop
from provisor.controller.metrics import Metrics
from provisor.controller.watched import store_key
from provisor.kube import Body, Client, Conflict, Elector, Kind, kinds
from provisor.model import keys
from provisor.model.errors import ProvisorError
from provisor.model.instances import Failure, InstanceState

_POLL_SECONDS = 1.0
# Longer than a leader trusts its Lease after the last renewal.
_HANDOVER_SECONDS = 12.0


class Uninstaller:
    def __init__(
        self, client: Client, open_provider: Callable[[], Provider], say: Callable[[str], None]
    ) -> None:
        """The cloud is opened only if it is needed: a running operator drains with its own credentials."""
        self._client, self._open_provider, self._say = client, open_provider, say

    def drain(self, timeout: float) -> None:
        self._remove_gate_rules()
        for body in self._list(kinds.PROVISIONER):
            self._client.delete(kinds.PROVISIONER, body["metadata"]["name"])
        if self._list(kinds.MACHINE):
            self._wait_for_machines(timeout)
        self._let_go()

    def keep_nodes(self) -> None:
        # A mistake in the flags must show before the operator is stopped.
        if self._list(kinds.MACHINE):
            self._provider()
        self._remove_gate_rules()
        with self._lease_taken():
            if self._list(kinds.MACHINE):
                self._hand_over(self._provider())
            for kind in (kinds.MACHINE, kinds.PROVISIONER):
                # Finalizers first: if this is interrupted, an operator must find no deleted Machine to drain.
                bodies = self._list(kind)
                _check(release.edit_each(self._client, kind, bodies, _without_finalizer))
                for body in bodies:
                    self._client.delete(kind, body["metadata"]["name"])
            self._let_go()

    def _list(self, kind: Kind) -> list[Body]:
        return self._client.list(kind) if self._client.serves(kind) else []

    def _remove_gate_rules(self) -> None:
        for kind, name in release.gate_rules(self._client):
            self._client.delete(kind, name)
            self._say(f"Deleted {kind.kind} {name}, which gated new pods.")

    def _provider(self) -> Provider:
        """A provider of another account, region or cluster would show nothing, and so leak every instance."""
        provider = self._open_provider()
        shown = {each.provider_id for each in provider.instances()}
        ours = {each.get("status", {}).get("providerID") for each in self._list(kinds.MACHINE)}
        ours -= {None, ""}
        for node in self._client.list(kinds.NODE):
            if _provider_id(node) in ours - shown and _is_ready(node) and not _is_kept(node):
                raise ProvisorError(
                    f"the cloud does not show the instance of Node {node['metadata']['name']} "
                    f"({_provider_id(node)}); check your credentials, --provider, --cluster-name and --region"
                )
        return provider

    def _wait_for_machines(self, timeout: float) -> None:
        """The operator removes them. If none holds the Lease, this process does, with the same loop."""
        deadline, said, loop = time.monotonic() + timeout, "", None
        elector = Elector(self._client, LEASE, self._lease_namespace(), identity())
        with ExitStack() as stack:
            elector.start()
            stack.callback(elector.stop)
            while machines := self._list(kinds.MACHINE):
                if (progress := _progress(machines) + self._budgets_in_the_way(machines)) != said:
                    self._say(said := progress)
                if time.monotonic() > deadline:
                    raise ProvisorError(f"after {timeout:.0f} s: {progress} Run it again to go on waiting.")
                if loop is None and elector.holds():
                    self._say("No operator is running, so this command drains the nodes itself.")
                    loop = Loop(self._client, self._provider(), Config(), Metrics(), elector.holds)
                    loop.start()
                    stack.callback(loop.stop)
                time.sleep(_POLL_SECONDS)
        self._say("All Machines are gone.")

    def _budgets_in_the_way(self, machines: list[Body]) -> str:
        nodes = {each.get("status", {}).get("nodeName") for each in machines} - {None}
        store = Store()

        def read(kind: Kind) -> list[Any]:
            entries = (store.read(store_key(kind), item) for item in self._client.list_raw(kind).items)
            return [each.value for each in entries if each.value]

        spent = [each for each in read(kinds.POD_DISRUPTION_BUDGET) if each.selector and each.allowed <= 0]
        staying = [
            pod for pod in (read(kinds.POD) if spent else ()) if pod.node in nodes and pod.deleted is None
        ]
        blocking = sorted(
            f"{each.namespace}/{each.name}"
            for each in spent
            if any(pod.namespace == each.namespace and each.selector.matches(pod.labels) for pod in staying)
        )
        return f" PodDisruptionBudget {', '.join(blocking[:3])} allows no eviction now." if blocking else ""

    def _lease_namespace(self) -> str:
        lease = find_lease(self._client)
        return str(lease["metadata"]["namespace"]) if lease else self._client.namespace

    @contextmanager
    def _lease_taken(self) -> Iterator[None]:
        """A leader would take a deleted Machine for an order to terminate it, so it is made to stand by."""
        elector = Elector(self._client, LEASE, self._lease_namespace(), identity())
        had_holder = self._seize(elector.identity)
        elector.start()
        try:
            if had_holder:
                self._say("Took the Lease; waiting for the operator to stop writing.")
                time.sleep(_HANDOVER_SECONDS)
            if not (elector.wait_elected(_HANDOVER_SECONDS) and elector.holds()):
                raise ProvisorError("cannot hold the operator's Lease; stop the operator, and run this again")
            yield
        finally:
            elector.stop()

    def _seize(self, holder: str) -> bool:
        while lease := find_lease(self._client):
            try:
                self._client.replace(
                    kinds.LEASE, {**lease, "spec": {**lease["spec"], "holderIdentity": holder}}
                )
            except Conflict:
                continue
            return bool(lease["spec"].get("holderIdentity"))
        return False

    def _hand_over(self, provider: Provider) -> None:
        nodes = [
            each for each in self._client.list(kinds.NODE) if "deletionTimestamp" not in each["metadata"]
        ]
        joined = set(map(_provider_id, nodes)) - {""}
        live = [each for each in provider.instances() if each.state != InstanceState.TERMINATED]
        kept = {each.provider_id: each.id for each in live if each.provider_id in joined}
        # Marked first: an operator that is installed later must not take them for orphans.
        ours = [node for node in nodes if _provider_id(node) in kept]
        _check(release.edit_each(self._client, kinds.NODE, ours, _marked_as_kept))
        _check_cloud("disown", provider.disown(list(kept.values())))
        self._say(f"Kept {len(kept)} nodes. They cost money until you terminate them yourself.")
        # These would join with a taint that nothing is left to lift.
        if unjoined := [each.id for each in live if each.provider_id not in kept]:
            _check_cloud("terminate", provider.terminate(unjoined))
            self._say(f"Terminated {len(unjoined)} instances that were not nodes.")
        provider.tidy()

    def _let_go(self) -> None:
        pods, nodes = release.ungate_pods(self._client), release.open_nodes(self._client)
        finalized = [
            release.edit_each(self._client, kind, self._list(kind), _without_finalizer)
            for kind in (kinds.NODE, kinds.PROVISIONER)
        ]
        _check(pods, nodes, release.restore_pods(self._client), *finalized)
        self._say(f"Ungated {len(pods.names)} pods and opened {len(nodes.names)} nodes.")


def _provider_id(node: Body) -> str:
    return str(node["spec"].get("providerID", ""))


def _is_ready(node: Body) -> bool:
    return any(
        (each["type"], each["status"]) == ("Ready", "True") for each in node["status"].get("conditions", ())
    )


def _is_kept(node: Body) -> bool:
    return keys.KEPT in node["metadata"].get("annotations", {})


def _marked_as_kept(node: Body) -> Body | None:
    return None if _is_kept(node) else {"metadata": {"annotations": {keys.KEPT: "true"}}}


def _without_finalizer(body: Body) -> Body | None:
    finalizers = body["metadata"].get("finalizers") or []
    others = [each for each in finalizers if each != keys.FINALIZER]
    return None if others == finalizers else {"metadata": {"finalizers": others}}


def _progress(machines: list[Body]) -> str:
    blocked = [
        f" {each['metadata']['name']}: {each['status'].get('message')}."
        for each in machines
        if each.get("status", {}).get("reason") == "DrainBlocked"
    ]
    return f"Machines left: {len(machines)}.{''.join(blocked[:3])}"


def _check(*results: release.Edited) -> None:
    if errors := [error for each in results for error in each.errors]:
        raise ProvisorError(f"{len(errors)} objects were not freed; the first: {errors[0]}. Run it again.")


def _check_cloud(verb: str, failed: dict[str, Failure]) -> None:
    for instance, failure in failed.items():
        raise ProvisorError(f"cannot {verb} {instance}: {failure.message or failure.code}. Run it again.")
