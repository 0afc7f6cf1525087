"""Carry moves through: close the nodes, read their pods afresh, buy, evict in waves, and delete."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from provisor.model import keys
from provisor.model.disruption import Cause, Disruption, Step
from provisor.model.machines import Machine
from provisor.model.memo import Activity
from provisor.model.outcomes import Tried, workload_of
from provisor.model.provisioners import Provisioner
from provisor.model.reasons import Code, Reason
from provisor.policy.disruption import marking, waves, worth
from provisor.policy.disruption.budgets import allowance, only_waits
from provisor.policy.disruption.candidates import SPOT_SHARE, Candidate, candidates, kind_of
from provisor.policy.disruption.drift import crowds_out_daemon, outdated
from provisor.policy.disruption.guards import OUTDATED, Guards, is_forced, turned_off
from provisor.policy.disruption.simulation import Proposal, Simulator, poor_hosts, served_by_hosts
from provisor.policy.eviction import closing, successors
from provisor.policy.machines import drain, setbacks
from provisor.policy.provisioning.purchase import buy
from provisor.policy.state import Changes, Cluster, Nominations, spare
from provisor.policy.state.backoffs import Backoffs, reason_of
from provisor.policy.state.nominations import comes_back
from provisor.policy.state.phases import STARTING
from provisor.policy.state.taints import has_taint

_RETRY_SECONDS = 5.0


def advance(
    cluster: Cluster, nominations: Nominations, changes: Changes, activity: Mapping[str, Activity]
) -> dict[str, Reason]:
    """Take each move one step further. Returns what its nodes wait for."""
    records = (machine.status.disruption for machine in cluster.unsettled() if machine.deleted is None)
    marked = (cluster.nodes[node.name] for node in (*cluster.closed_nodes, *cluster.edited_nodes.values()))
    closed = (has_taint(node, keys.DISRUPTED) for node in marked)
    if not any(record and record.leaving for record in records) and not any(closed):
        return {}
    nodes, moves, stays = candidates(cluster, activity), defaultdict(list), dict[str, Reason]()
    for node in nodes:
        if move := node.move:
            moves[move].append(node)
        else:
            closing.reopen(changes, node.name)
    if moves:
        guards = Guards(cluster, nominations)
        for sources in moves.values():
            stays |= _Move(nominations, changes, guards, nodes, sources).advance()
    return stays


class _Move:
    """The nodes that are leaving together, for one cause. Only a saving spans Provisioners."""

    def __init__(
        self,
        nominations: Nominations,
        changes: Changes,
        guards: Guards,
        nodes: Sequence[Candidate],
        sources: list[Candidate],
    ) -> None:
        self._stays: dict[str, Reason] = {}
        self._cluster, self._nominations, self._changes = changes.cluster, nominations, changes
        self._guards, self._nodes, self._sources = guards, nodes, sorted(sources, key=_rank)
        self._provisioner, self._cause = sources[0].provisioner, _record(sources[0]).cause
        owners = {source.provisioner.name: source.provisioner for source in sources}
        self._allowed = {name: allowance(self._cluster, each, self._cause) for name, each in owners.items()}
        names = {source.machine.name for source in sources}
        living = (machine for machine in self._cluster.machines.values() if machine.deleted is None)
        self._replacements = [
            machine
            for machine in living
            if names.intersection(machine.replaces) and machine.name not in names
        ]

    def advance(self) -> dict[str, Reason]:
        """Take the next step, and say what each source waits for."""
        changes = self._changes
        changes.wake_by(min(each.changes_at for each in self._allowed.values()))
        for source in self._sources:
            if reason := self._objection(source):
                marking.cancel(changes, source, reason)
            elif source.makes_room and not (source.pods or self._is_evicting()):
                marking.finish(changes, source)
        self._sources = [source for source in self._sources if source.leaving]
        if self._sources:
            self._label_replacements()
            self._proceed()
        return self._stays

    def _proceed(self) -> None:
        changes = self._changes
        closed = [
            closing.close(changes, each.name) and closing.reread(changes, each.name) for each in self._sources
        ]
        if not all(closed):
            self._say("reading its pods afresh")
            self._enforce_closing()
        elif any(machine.status.phase in STARTING for machine in self._replacements):
            self._say("waiting for the replacements to start")
        elif self._cause == Cause.EMPTY:
            self._say(self._budget_message())
            for source in self._take_turns():
                self._delete(source)
        elif self._is_evicting() or changes.wait_until(self._deadline()):
            self._step()
        else:
            self._abandon(f"no pod could be moved for {self._cluster.timeouts.drain:.0f} s")

    def _enforce_closing(self) -> None:
        """End a move whose taint cannot be written. An empty node is left to the drain, which needs none."""
        cluster = self._cluster
        for source in list(self._sources):
            overdue = not self._changes.wait_until(_record(source).since + cluster.timeouts.drain)
            if not overdue or has_taint(cluster.stored_nodes[source.name], keys.DISRUPTED):
                continue
            if self._cause == Cause.EMPTY:
                self._delete(source)
            else:
                self._stays.pop(source.name, None)
                marking.abandon(
                    self._changes, source, "the Node cannot be tainted; see its WriteFailed events"
                )

    def _objection(self, source: Candidate) -> Reason | None:
        cause, allowed = self._cause, self._allowed[source.provisioner.name]
        if not allowed.ceiling:
            return allowed.reason
        if not allowed.rate and (refusal := allowed.rate_refusal(len(source.pods))):
            return refusal
        # The replacement itself brings the share of spot down, so that is not looked at again.
        settled = source.makes_room or (
            source.provisioner.spot and _record(source).mismatch.startswith(SPOT_SHARE)
        )
        if cause in OUTDATED and not (settled or outdated(source) or crowds_out_daemon(source)):
            return Reason(Code.UP_TO_DATE, "it matches its Provisioner again")
        if cause == Cause.EMPTY and source.pods:
            return Reason(Code.NOT_EMPTY, f"pod {source.pods[0].key} has landed on it")
        return turned_off(source, cause) or self._guards.obstacle(source, cause, begun=True)

    def _label_replacements(self) -> None:
        message = "; ".join(sorted({_record(source).message for source in self._sources})[:4])
        replaced = tuple(sorted(kind_of(source.launched) for source in self._sources))
        cures = tuple(sorted({_record(source).mismatch for source in self._sources} - {""}))
        for machine in self._replacements:
            if machine.status.disruption is None and machine.status.phase in STARTING:
                record = Disruption(
                    self._cause, Step.REPLACEMENT, self._cluster.now, message, replaced=replaced, cures=cures
                )
                self._changes.edit_status(machine.name, disruption=record)

    def _deadline(self) -> float:
        progress = [max(_record(source).since, source.changed_at) for source in self._sources]
        progress += (machine.status.reserved_at or 0.0 for machine in self._replacements)
        return max(progress) + self._cluster.timeouts.drain

    def _take_turns(self) -> list[Candidate]:
        """Give free places in the budget to the next sources. Returns those whose place is stored."""
        return [
            source for name in self._allowed for source in self._turns_of(self._cluster.provisioners[name])
        ]

    def _turns_of(self, provisioner: Provisioner) -> list[Candidate]:
        cluster, allowed = self._cluster, self._allowed[provisioner.name]
        own = [source for source in self._sources if source.provisioner.name == provisioner.name]
        draining = [source for source in own if _record(source).step == Step.DRAINING]
        for source in [source for source in own if source not in draining][: allowed.free]:
            record = replace(_record(source), step=Step.DRAINING, since=cluster.now)
            self._changes.edit_status(source.machine.name, disruption=record)
        # The budget may have shrunk. Then the Provisioner's earliest draining nodes keep their place.
        queue = sorted(
            (stored.since, node.name)
            for node in self._nodes
            if node.provisioner.name == provisioner.name
            and (self._cause != Cause.EMPTY or not only_waits(cluster, node.machine))
            and node.node.ready
            and cluster.machines[node.machine.name].deleted is None
            and (stored := cluster.stored(node.machine).status.disruption)
            and stored.step == Step.DRAINING
        )
        lost = allowance(cluster, provisioner, self._cause).lost
        entitled = {name for _, name in queue[: max(0, allowed.ceiling - lost)]}
        return [source for source in draining if source.name in entitled]

    def _is_evicting(self) -> bool:
        return any(self._cluster.machines[source.machine.name].status.evictions for source in self._sources)

    def _budget_message(self) -> str:
        return min(self._allowed.values(), key=lambda allowed: allowed.free).reason.message

    def _step(self) -> None:
        cluster = self._cluster
        if self._is_evicting():
            for source in self._sources:
                if _record(source).step == Step.DRAINING:
                    successors.evict_announced(cluster, self._changes, source.machine, _record(source).since)
            self._say("waiting for the successors of its evicted pods")
            return
        spared = [cluster.host_name(machine) for machine in self._replacements]
        simulator = Simulator(
            cluster,
            self._nominations.hosts,
            poor_hosts(self._nodes, self._cause),
            spared,
            for_saving=self._cause not in OUTDATED,
        )
        begun = self._replacements or any(_record(source).step == Step.DRAINING for source in self._sources)
        # Buying comes before taking a place in the budget, which would lie idle while machines boot.
        if not begun and self._buy_or_go_on(simulator) is None:
            return
        turn = self._take_turns()
        self._say("moving its pods" if turn else self._budget_message())
        for source in [source for source in turn if not waves.evictable(source)]:
            turn.remove(source)
            self._delete_if_settled(source)
        if not turn:
            return
        if not any(self._allowed[source.provisioner.name].evictions for source in turn):
            self._wait_for_rate()
        elif not is_forced(turn[0], self._cause) and not waves.allowed(
            cluster, self._guards.pod_budgets, waves.in_order(turn), self._cause
        ):
            self._say("waiting for a PodDisruptionBudget, or for missing replicas, before the next eviction")
            self._changes.wake_by(cluster.now + _RETRY_SECONDS)
        elif proposal := self._buy_or_go_on(simulator):
            self._drain(turn, simulator, proposal)

    def _wait_for_rate(self) -> None:
        """That wait ends by itself, so it does not count toward the move's deadline."""
        self._say("waiting for evictionsPerHour to allow the next eviction")
        pause = self._cluster.timeouts.drain / 2
        if not self._changes.wait_until(self._deadline() - pause):
            self._note_progress(self._sources)
            self._changes.wake_by(self._cluster.now + pause)

    def _note_progress(self, sources: Sequence[Candidate]) -> None:
        for source in sources:
            record = replace(_record(source), since=self._cluster.now)
            self._changes.edit_status(source.machine.name, disruption=record)

    def _drain(self, turn: list[Candidate], simulator: Simulator, proposal: Proposal) -> None:
        if proposal.refusal and self._is_recovering():
            self._say("waiting for the pods of the last node that went first")
        elif proposal.refusal or is_forced(turn[0], self._cause):
            for source in turn:
                self._delete_if_settled(source)
        elif not waves.announce(
            self._nominations, self._changes, simulator, self._guards.pod_budgets, turn, proposal, self._cause
        ):
            self._abandon("their spread or affinity rules let none of its pods go first")

    def _is_recovering(self) -> bool:
        """Whether recent pods are not Ready. A node that went first leaves the budget before they run."""
        cluster, since = self._cluster, _record(self._sources[0]).since
        recent = (pod for pod in cluster.snapshot.pods if 0 <= since - pod.created <= cluster.timeouts.drain)
        return any(not (pod.ready or pod.finished or pod.deleted is not None) for pod in recent)

    def _buy_or_go_on(self, simulator: Simulator) -> Proposal | None:
        """Check the rest of the move, and buy for it or give it up. Returns a proposal if it may go on now.

        That proposal has a refusal where the node is to go before its replacement.
        """
        cluster, sources = self._cluster, self._sources
        bought = {cluster.host_name(machine) for machine in self._replacements}
        pods = [
            pod
            for source in sources
            for pod in source.pods
            if self._nominations.hosts.get(pod.uid) not in bought
        ]
        if is_forced(sources[0], self._cause):
            # Room for a pod that stays until the grace period ends is bought shortly before then.
            grace, pinned = self._provisioner.termination_grace or 0, drain.pinned_pods(cluster, pods)
            pods = [
                pod for pod in pods if pod.uid not in pinned or grace <= pod.grace_period + drain.LEAD_SECONDS
            ]
        proposal = simulator.reschedule(sources, pods)
        if self._cause not in OUTDATED:
            idle = list(filter(self._is_unused, self._replacements))
            proposal = worth.weigh(cluster, proposal, idle, under_way=True)
        elif (
            proposal.refusal
            and len(sources) == 1
            and self._provisioner.disruption.remove_first
            and not sources[0].makes_room
            and simulator.fits_once_gone(sources[0])
        ):
            return proposal
        if proposal.refusal:
            served = served_by_hosts(sources, proposal.plan)
            self._abandon(proposal.refusal.message, served if len(served) < len(sources) else ())
        elif proposal.plan.machines and (backoff := Backoffs(cluster).holding(Tried.REPLACEMENT, pods)):
            self._abandon(reason_of(backoff).message)
        elif proposal.plan.machines:
            replaces = tuple(source.machine.name for source in sources)
            buy(self._nominations, self._changes, waves.reservable(cluster, proposal.plan), replaces=replaces)
            self._say("waiting for the replacements to start")
        else:
            return proposal
        return None

    def _is_unused(self, machine: Machine) -> bool:
        """Whether a replacement would go if the move ended. It may hold a removed source's spare room."""
        sources = map(self._cluster.machines.get, machine.replaces)
        took_over = spare.was_bought(machine) and any(
            not each or each.deleted is not None for each in sources
        )
        return setbacks.is_idle(self._cluster, machine) and not took_over

    def _abandon(self, why: str, but: Sequence[Candidate] = ()) -> None:
        for source in self._sources:
            if source not in but:
                marking.abandon(self._changes, source, why)

    def _delete_if_settled(self, source: Candidate) -> None:
        """Leave a node's remaining pods to its drain, once their workloads lack no earlier successor."""
        cluster = self._cluster
        if allowance(cluster, source.provisioner, self._cause).rate_refusal(len(source.pods)):
            self._wait_for_rate()
        elif successors.unsettled_workloads(cluster).isdisjoint(map(workload_of, source.pods)):
            self._delete(source)
        else:
            self._say("waiting for earlier successors of its pods' workloads")

    def _delete(self, source: Candidate) -> None:
        changes = self._changes
        assert not source.makes_room
        changes.delete_machine(source.machine.name, Reason(Code(self._cause), _record(source).message))
        self._stays.pop(source.name, None)
        self._sources = [other for other in self._sources if other is not source]
        if source.pods:
            # The drain evicts them. Those that it will not have to wait for are followed like any others.
            pinned = drain.pinned_pods(self._cluster, source.pods)
            followed = (
                pod for pod in source.pods if comes_back(pod) and not pod.group and pod.uid not in pinned
            )
            successors.announce(changes, followed)
            changes.solve_now()
        # This is progress, and the deadline must outlast the Machine that shows it.
        self._note_progress([each for each in self._sources if _record(each).step == Step.PLANNED])

    def _say(self, state: str) -> None:
        for source in self._sources:
            self._stays[source.name] = Reason(Code.DISRUPTING, f"{_record(source).message}; {state}")


def _record(source: Candidate) -> Disruption:
    record = source.record
    assert record is not None
    return record


def _rank(source: Candidate) -> tuple[bool, float, str]:
    """The order of a move's sources: those that are draining, then the most saved for each eviction."""
    return _record(source).step != Step.DRAINING, len(source.pods) / (source.cost or 1e-9), source.name
