"""Play one case: plan it, carry the plan out under the real scheduler, then probe what is left."""

import json
import time
from collections import Counter

from provisor.api.files import load
from provisor.api.units import write_resources
from provisor.kube import kinds
from provisor.model import keys
from provisor.policy.decide import decide
from provisor.policy.provisioning.ordering import after_choosier, out_of_turn
from provisor.solver import pod_fits
from provisor.solver.verify import verify
from provisor.solver.verify.sites import machine_site
from tests.claims import DEVICES
from tests.e2e.differential.cases import DRIVER, node, resource_slices
from tests.e2e.differential.stage import address, name_of
from tests.e2e.harness import wait_for

# Words of the scheduler's refusals, to show which of its filters the cases reach.
_FILTERS = (
    *(f"Insufficient {name}" for name in ("memory", "hugepages", "ephemeral-storage", "example.com")),
    *("Too many pods", "untolerated taint", "were unschedulable", "free ports"),
    *("node affinity/selector", "topology spread", "pod affinity", "match pod anti-affinity"),
    *("existing pods anti-affinity", "max volume count", "PersistentVolume's node affinity"),
    *("available persistent volumes", "volume zone", "cannot allocate all claims"),
)


class Disagreement(Exception):
    pass


class Trial:
    def __init__(self, stage, case, file):
        self.stage, self.case, self.file = stage, case, file
        self.client = stage.client
        self.tally = Counter()
        self.homes = {}

    def play(self):
        self._set_up()
        decision = self._decide(self.case.pending, self.file)
        if faults := verify(decision.problem, decision.plan):
            raise Disagreement(f"the verifier refuses the plan: {faults}")
        self._carry_out(decision.problem, decision.plan)
        self._probe({left.pod.name for left in decision.plan.unplaced})
        placed = (each.pod for each in decision.plan.placements)
        self.tally["with a volume under a spread"] += sum(
            bool(pod.volumes and pod.spec.spreads) for pod in placed
        )
        return self.tally

    def _set_up(self):
        case = self.case
        self.stage.create(
            *case.disks, *case.nodes, *case.slices, *case.claims, *case.device_claims, *case.daemon_sets
        )
        wait_for(self._claims_are_bound, "the claims to be bound")
        self._await_daemons()
        self.stage.create(*case.bound, *case.pending, *case.spares)
        for pod in case.terminating:
            self.client.delete(kinds.POD, *address(pod), grace=3600)
        for claim in case.deleted_claims:
            self.client.delete(kinds.PERSISTENT_VOLUME_CLAIM, *address(claim))
        for pod in case.finished:
            name, namespace = address(pod)
            self.client.patch(
                kinds.POD, name, {"status": {"phase": "Succeeded"}}, namespace, subresource="status"
            )
        for pod in case.pending + case.spares:
            if any("ephemeral" in volume for volume in pod["spec"]["volumes"]):
                claim = (f"{name_of(pod)}-data", pod["metadata"]["namespace"])
                wait_for(
                    lambda claim=claim: self.client.get(kinds.PERSISTENT_VOLUME_CLAIM, *claim), str(claim)
                )
        self.stage.await_claims(case.pending + case.spares)
        self.stage.catch_up()

    def _claims_are_bound(self):
        claims = (self.client.get(kinds.PERSISTENT_VOLUME_CLAIM, *address(each)) for each in self.case.claims)
        return all(each["status"]["phase"] == "Bound" for each in claims if "volumeName" in each["spec"])

    def _read(self, file, demand=()):
        """The cluster as `provisor plan` would read it, with these pods ungated."""
        names = set(map(name_of, demand))
        items = self.stage.objects(self.case.prefix)
        for body in items:
            if body["kind"] == "Pod" and name_of(body) in names:
                body["spec"].pop("schedulingGates")
                body["status"].pop("conditions")
            elif body["kind"] == "Pod" and name_of(body) in self.homes:
                # One that waits for its volume is not bound, yet the scheduler counts it there.
                body["spec"]["nodeName"] = self.homes[name_of(body)]
        file.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items + self.case.shop}))
        return load([file]).snapshot

    def _decide(self, demand, file):
        decision = decide(self._read(file, demand))
        asked = {pod.name for pod in decision.problem.pods} if decision.problem else set()
        if missing := set(map(name_of, demand)) - asked:
            raise Disagreement(
                f"{sorted(missing)} never reached the solver: {list(decision.waiting.values())}"
            )
        return decision

    def _await_daemons(self):
        """The DaemonSet controller must put pods exactly where we expect."""
        if not self.case.daemon_sets:
            return
        snapshot = self._read(self.file.with_suffix(".daemons.json"))
        expected = {
            (daemon.name, each.name)
            for daemon in snapshot.daemons
            for each in snapshot.nodes
            if daemon.spec.admits(each.labels, each.taints, each.name)
        }
        deadline = time.monotonic() + 30
        while (found := self._daemon_pods()) != expected:
            if time.monotonic() > deadline:
                raise Disagreement(f"daemons were expected at {sorted(expected)}, and are at {sorted(found)}")
            time.sleep(0.05)

    def _daemon_pods(self):
        return {
            (pod["metadata"]["labels"]["daemon"], pod["spec"].get("nodeName", ""))
            for pod in self.client.list(kinds.POD, "agents")
            if name_of(pod).startswith(f"{self.case.prefix}-")
        }

    def _carry_out(self, problem, plan):
        unlaunched = {machine.name: machine for machine in plan.machines}
        together = self.case.dice.random() < 0.5
        waiting, skipped = list(plan.placements), False
        while waiting:
            placement = waiting[0]
            if placement.node in unlaunched:
                # A pod on an existing node need not wait for a machine, so none may come before it binds.
                all_wait = all(later.node not in self.case.hosts for later in waiting)
                names = list(unlaunched) if together and all_wait else [placement.node]
                self._launch(problem, [unlaunched.pop(name) for name in names])
            placement = self._choosiest(waiting)
            skipped |= placement is not waiting[0]
            waiting.remove(placement)
            pod = placement.pod
            home, words = self.stage.offer(pod.name, pod.namespace, placement.node)
            if home != placement.node:
                raise Disagreement(f"{pod.key} was planned on {placement.node} and got {home}: {words}")
            self.tally["on hosts" if home in self.case.hosts else "on new machines"] += 1
            self.tally["with claims"] += bool(pod.device_claims)
            self.homes[pod.name] = home
        self.tally["reordered for devices"] += skipped

    def _choosiest(self, waiting):
        """The first placement, or the one for its node that steering would let in before it."""
        first = waiting[0]
        early = out_of_turn([(each.pod, each.node) for each in waiting])  # a spread's order comes first
        due = [each for each in waiting if each.pod.uid not in early]
        beside = [each for each in due if each.node == first.node and each.pod.device_claims]
        if not first.pod.device_claims or len(beside) < 2:
            return first
        snapshot = self._read(self.file.with_suffix(".turns.json"))
        host = next(each for each in snapshot.nodes if each.name == first.node)
        pods = {pod.uid: pod for pod in snapshot.pods}
        later = after_choosier([pods[each.pod.uid] for each in beside], host)
        return next(each for each in beside if each.pod.uid not in later)

    def _launch(self, problem, machines):
        for machine in machines:
            shape = self.case.dice.choice(machine_site(problem, machine).shapes)  # the cloud may pick any
            taints = [{"key": each.key, "value": each.value, "effect": each.effect} for each in shape.taints]
            room = write_resources(shape.allocatable.lasting())
            room.pop(DEVICES, None)
            self.stage.create(
                *node(machine.name, shape.labels, room, taints, False, shape.attach_limits[DRIVER]),
                *resource_slices(machine.name, self.case.slices_of.get(shape.labels[keys.INSTANCE_TYPE], ())),
            )
        self._await_daemons()
        self.stage.catch_up()

    def _probe(self, unplaced):
        """Offer each pod that is left a node, preferably one that we say it does not fit."""
        dice = self.case.dice
        left = [pod for pod in self.case.pending if name_of(pod) in unplaced] + self.case.spares
        problem = self._decide(left, self.file.with_suffix(".after.json")).problem
        names = sorted(host.node.name for host in problem.hosts)
        allocated = self.stage.allocated(self.case.prefix)
        for pod in sorted(problem.pods, key=lambda each: each.name):
            if any(volume.follows for volume in pod.volumes):
                continue  # It is planned only after the pod that is charged for their claim.
            refusals = {name: reason for name in names if (reason := pod_fits(problem, pod, name))}
            target = dice.choice(sorted(refusals) or names)
            home, words = self.stage.offer(pod.name, pod.namespace, target)
            if home in refusals:
                raise Disagreement(f"{pod.key} got {home}, of which we say: {refusals[home]}")
            if (home is None and len(refusals) < len(names)) or (not refusals and home != target):
                raise Disagreement(f"{pod.key} fits {set(names) - set(refusals)}, but got {home}: {words}")
            if pod.name in unplaced and home in self.case.hosts:
                raise Disagreement(f"{pod.key} was left unplaced, and {home} takes it")
            self.tally["pending" if home is None else "refused one node" if refusals else "fit anywhere"] += 1
            self.tally.update(f"filter: {each}" for each in _FILTERS if each in words)
            if words == "provisioning":
                return  # the scheduler keeps its room for a while, even once it is deleted
            self.client.delete(kinds.POD, pod.name, pod.namespace, grace=0)
            if home and pod.device_claims:
                wait_for(
                    lambda: self.stage.allocated(self.case.prefix) == allocated, "its devices to be free"
                )
                self.stage.catch_up()
