"""Solve, have the verifier accept the plan, and read it in the terms that tests use."""

from collections import Counter

from provisor.model.labels import NodeTerm
from provisor.model.plan import Problem
from provisor.solver import solve
from provisor.solver.verify import verify
from tests.builders import problem, require


def where(key, operator="In", *values):
    return NodeTerm((require(key, operator, *values),))


class Outcome:
    def __init__(self, question):
        self.plan = solve(question)
        assert verify(question, self.plan) == []
        self.cost = self.plan.cost
        self.machines = self.plan.machines
        self.types = sorted(machine.choices[0].instance_type for machine in self.machines)
        self.zones = sorted(machine.choices[0].zone for machine in self.machines)
        self.provisioners = sorted(machine.provisioner for machine in self.machines)
        self.homes = {placement.pod.name: placement.node for placement in self.plan.placements}
        self.unplaced = {left.pod.name: left.reason.message for left in self.plan.unplaced}

    def machine_of(self, name):
        return next(machine for machine in self.machines if machine.name == self.homes[name])

    def zone_of(self, name):
        return self.machine_of(name).choices[0].zone

    def pods_per_zone(self):
        return dict(Counter(map(self.zone_of, self.homes)))

    def pods_per_node(self):
        return sorted(Counter(self.homes.values()).values())


def attempt(*things, **fields):
    """The outcome for a Problem, or for what `problem` makes of the arguments."""
    return Outcome(things[0] if isinstance(things[0], Problem) else problem(*things, **fields))


def solved(*things, **fields):
    """As `attempt`, where every pod must be placed."""
    outcome = attempt(*things, **fields)
    assert outcome.unplaced == {}
    return outcome
