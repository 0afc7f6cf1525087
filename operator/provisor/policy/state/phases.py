"""The phases of a Machine. A deleted one leaves any of them for Draining or Terminating."""

from typing import NamedTuple

from provisor.model.machines import Machine, Phase
from provisor.model.settings import Timeouts


class PhaseRule(NamedTuple):
    next: Phase | None  # where it goes once the phase's work is done
    entered_at: str  # the status field that says when the phase began
    timeout: str  # the field of `Timeouts` after which the Machine is given up
    starting: bool  # its Node may lack labels, devices or readiness that it will have
    takes_nominations: bool  # its size is certain, and it is not yet open to all pods


PHASES = {
    Phase.PENDING:     PhaseRule(Phase.LAUNCHED,    "",              "launch",         True,  False),
    Phase.LAUNCHED:    PhaseRule(Phase.REGISTERED,  "launched_at",   "registration",   True,  True),
    Phase.REGISTERED:  PhaseRule(Phase.RESERVED,    "registered_at", "initialization", True,  True),
    Phase.RESERVED:    PhaseRule(Phase.READY,       "reserved_at",   "",               False, True),
    Phase.READY:       PhaseRule(None,              "ready_at",      "",               False, False),
    Phase.DRAINING:    PhaseRule(Phase.TERMINATING, "",              "",               False, False),
    Phase.TERMINATING: PhaseRule(None,              "",              "",               False, False),
}  # fmt: skip
STARTING = frozenset(phase for phase, rule in PHASES.items() if rule.starting)
BOOTING = STARTING - {Phase.PENDING}  # paid for, and not yet of use


def entered_at(machine: Machine) -> float:
    """When a Machine's phase began; its creation if the status does not say."""
    return getattr(machine.status, PHASES[machine.status.phase].entered_at, None) or machine.created


def deadline(machine: Machine, timeouts: Timeouts) -> float:
    """When a starting Machine that is still in its phase is given up."""
    timeout: float = getattr(timeouts, PHASES[machine.status.phase].timeout)
    return entered_at(machine) + timeout
