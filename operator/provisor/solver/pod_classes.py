"""Sort pods into those that are alike, so that all later work is done once for each kind."""

from collections import defaultdict
from operator import attrgetter
from typing import NamedTuple

from msgspec.structs import astuple

from provisor.model.plan import Problem
from provisor.model.pods import Pod, PodSpec
from provisor.model.resources import Resources
from provisor.solver.arrays import Numbering
from provisor.solver.kernels.tables import NONE
from provisor.solver.node_filters import devices


class Profile(NamedTuple):
    """Pods that differ at most in how much they request."""

    pod: Pod  # one of them
    constraint: int  # equal for specs that differ only in requests
    gang: int  # index into Problem.gangs, or NONE


class PodClasses:
    """Everything is numbered in the order of names, so neither the order of the input nor uids have a say."""

    def __init__(self, problem: Problem) -> None:
        pods = sorted(problem.pods, key=attrgetter("name"))
        pods.sort(key=attrgetter("namespace"))
        gangs = {uid: index for index, gang in enumerate(problem.gangs) for uid in gang.pods}
        # Replicas nearly always share their objects, and a mapping is slow to hash.
        same: dict[tuple[object, ...], list[Pod]] = defaultdict(list)
        for pod in pods:
            gang = gangs.get(pod.uid, NONE) if gangs else NONE
            same[
                id(pod.spec), id(pod.labels), pod.namespace, pod.volumes, pod.problem, pod.deleted, gang
            ].append(pod)
        alike: dict[tuple[object, ...], list[Pod]] = {}
        for key, run in same.items():
            if (known := alike.setdefault((run[0].spec, run[0].labels, *key[2:]), run)) is not run:
                known += run
        if len(alike) < len(same):
            for run in alike.values():
                run.sort(key=attrgetter("name"))
        self.replicas = list(alike.values())  # pods that are alike in every way
        self.sizes: list[int] = []  # by set of replicas, an index into `requests`
        self.profile_of: list[int] = []  # by set of replicas
        self.profiles: list[Profile] = []
        self.constraints: list[PodSpec] = []  # one spec of each
        sizes, constraints = Numbering[Resources](), Numbering[tuple[object, ...]]()
        profiles = Numbering[tuple[object, ...]]()
        by_spec: dict[PodSpec, tuple[int, int]] = {}
        wanted: list[tuple[tuple[str, int], ...]] = []
        for looks, alike_pods in alike.items():
            pod = alike_pods[0]
            found = by_spec.get(pod.spec)
            if found is None:
                spec = pod.spec
                size = sizes[spec.requests]
                if size == len(wanted):
                    wanted.append(devices(spec))
                found = by_spec[spec] = size, constraints[astuple(spec)[1:], wanted[size]]
                if found[1] == len(self.constraints):
                    self.constraints.append(spec)
            profile = profiles[found[1], looks[1:]]
            if profile == len(self.profiles):
                self.profiles.append(Profile(pod, found[1], gangs.get(pod.uid, NONE)))
            self.sizes.append(found[0])
            self.profile_of.append(profile)
        self.requests = list(sizes)
