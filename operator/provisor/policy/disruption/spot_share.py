"""Keep spot within its caps as nodes go: no saving exceeds one, and what exceeds one is replaced."""

from collections.abc import Sequence
from dataclasses import replace

from provisor.model.disruption import Cause
from provisor.model.machines import Machine
from provisor.model.plan import Plan
from provisor.model.reasons import Code, Reason
from provisor.model.spot import SpotCaps, SpotUse, is_spot
from provisor.policy.disruption.candidates import SPOT_SHARE, Candidate
from provisor.policy.disruption.drift import Outdated
from provisor.policy.disruption.guards import Guards
from provisor.policy.state import Cluster, spot

_CURED_SECONDS = 86_400.0


def cured_until(machine: Machine) -> float:
    """For a Machine that was bought to get under a cap: until when no saving adds spot. Otherwise 0."""
    record = machine.status.disruption
    cured = record and any(each.startswith(SPOT_SHARE) for each in record.cures)
    return machine.created + _CURED_SECONDS if cured else 0.0


def _excess(use: SpotUse, caps: SpotCaps) -> int:
    return sum(use.excess(caps).values())


def refusal(cluster: Cluster, sources: Sequence[Candidate], plan: Plan) -> Reason | None:
    """Why a saving must not be made: it would leave more spot above a cap than there is."""
    for name, owner in {each.provisioner.name: each.provisioner for each in sources}.items():
        if not owner.spot:
            continue
        going = [each for each in sources if each.provisioner.name == name]
        others = spot.staying(cluster, name, {each.name for each in going})
        bought = (spot.sized(cluster, name, new.choices) for new in plan.machines if new.provisioner == name)
        before = spot.use_of(cluster, [*others, *(each.machine for each in going)])
        after = spot.use_of(cluster, others).plus(bought)
        # The room under the cap may come from a load that comes and goes, and would take this move back.
        if after.spot > before.spot and cluster.now < max(
            map(cured_until, spot.staying(cluster, name)), default=0
        ):
            message = f"Provisioner {name} had to give up spot within the last day, for its spec.spot"
            return Reason(Code.SPOT_SHARE, message)
        if _excess(after, owner.spot) > _excess(before, owner.spot):
            message = f"without it, Provisioner {name} would have more spot than its spec.spot allows"
            return Reason(Code.SPOT_SHARE, message)
    return None


def above_caps(
    cluster: Cluster, guards: Guards, nodes: Sequence[Candidate]
) -> dict[Candidate, tuple[Candidate, Outdated]]:
    """The moves that bring each Provisioner back under its caps, as after on-demand nodes went empty."""
    found = {}
    for name, owner in cluster.provisioners.items():
        if not owner.spot or any(each.leaving for each in nodes if each.provisioner.name == name):
            continue
        machines = spot.staying(cluster, name)
        if not all(machine.status.launched for machine in machines):
            continue
        use = spot.use_of(cluster, machines)
        if not (over := use.excess(owner.spot)):
            continue
        # If the replacement leaves things as they are now, so would the next.
        mismatch = f"{SPOT_SHARE}{use.spot} of {use.total}"
        outdated = Outdated(
            Cause.DRIFTED, f"Provisioner {name} has more spot than its spec.spot allows", mismatch
        )
        own = [
            each
            for each in nodes
            if each.provisioner.name == name and is_spot(each.launched)
            if not (each.record and mismatch in each.record.cures)
        ]
        moves = {each: replace(each, can_wait=True) for each in own}
        own.sort(key=lambda e: (bool(guards.obstacle(moves[e], Cause.DRIFTED)), len(e.pods), e.name))
        for each in sorted(
            own, key=lambda e: not any(pool and pool[:2] == e.launched.place[:2] for pool in over)
        ):
            ((pool, _),) = spot.use_of(cluster, [each.machine]).pools
            if over.get(pool, 0) > 0 or over.get(None, 0) > 0:
                found[each] = moves[each], outdated
                over |= {key: over.get(key, 0) - pool.cpu for key in (pool, None)}
    return found
