"""Run a trace's gangs as a job controller would, and keep each queue's account.

A gang that falls below its minimum starts again from nothing, as one without checkpoints does.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from provisor.cloud.fake import Record
from provisor.model.groups import PodGroup
from provisor.model.pods import Pod
from provisor.model.reasons import Code, Reason
from provisor.model.resources import PODS, Resources
from provisor.simulate.results import QueueOutcome, Waits
from provisor.simulate.trace import GPU, Job
from provisor.simulate.world import START, World

_LASTING = (Code.NEVER_FITS, Code.QUEUE_MISSING, Code.INVALID_QUEUE, Code.NAMESPACE_NOT_ALLOWED)


@dataclass(eq=False)
class _Run:
    job: Job
    name: str  # one that Kubernetes would take
    bound: dict[str, Pod] = field(default_factory=dict)
    since: float | None = None  # while it runs
    has_run: bool = False
    waiting_since: float = 0.0
    waited: float = 0.0
    held_by: Reason | None = None  # what its status said last

    @property
    def templates(self) -> list[tuple[Pod, int]]:
        parts = enumerate(self.job.parts)
        return [
            (Pod("default", f"{self.name}-{n}", spec, group=self.name), count) for n, (spec, count) in parts
        ]


class Jobs:
    def __init__(self, world: World, jobs: Sequence[Job], arrive: Callable[[Pod, int], None]) -> None:
        """`arrive` is told of each kind of pod that is submitted, and how many."""
        self.live: dict[str, _Run] = {}
        self._world, self._arrive = world, arrive
        self._runs = [_Run(job, f"job-{number}") for number, job in enumerate(jobs)]
        self._queues = {f"default/{run.name}": run.job.queue for run in self._runs}
        self._preemptions = Counter[str]()
        # GPU-seconds. What is still running is entered as ending at the start, and made up when it does end.
        self._used: dict[str, float] = defaultdict(float)  # by queue
        self._lost: dict[str, float] = defaultdict(float)
        self._idle: dict[str, float] = defaultdict(float)  # by instance
        self._paid, self._bought_for = 0.0, dict[str, str]()
        world.objects.watchers.append(self._pod_changed)
        world.kubelets.watchers.append(self._instance_changed)
        for run in self._runs:
            world.clock.at(START + run.job.start, partial(self._submit, run))
            if run.job.end < math.inf:
                world.clock.at(START + run.job.end, partial(self._end, run))

    @property
    def ends_at(self) -> float:
        """When the last of the gangs that run now will end by itself."""
        ends = (run.since + run.job.duration for run in self.live.values() if run.since is not None)
        return max((each for each in ends if each < math.inf), default=-math.inf)

    @property
    def may_start(self) -> bool:
        """Whether a gang waits that needs no person's help."""
        groups = (self._world.objects.groups[f"default/{name}"] for name in self.live)
        return any(not each.status.reason or each.status.reason.code not in _LASTING for each in groups)

    def _submit(self, run: _Run) -> None:
        world, job = self._world, run.job
        specs = [spec for spec, count in job.parts for _ in range(count)][: job.minimum]
        asked = Resources.total(spec.requests for spec in specs)
        size = asked - {PODS: asked[PODS]}
        run.waiting_since, self.live[run.name] = world.now, run
        world.add(
            PodGroup("default", run.name, job.minimum, size, job.queue, uid=run.name, created=world.now)
        )
        for template, count in run.templates:
            self._arrive(template, count)
            world.scale(template, count, "Job")

    def _end(self, run: _Run, since: float | None = None) -> None:
        """`since` names the run that has had its time, which may have been cut short."""
        if since not in (None, run.since) or self.live.pop(run.name, None) is None:
            return
        world = self._world
        run.waited += 0 if run.since is not None else world.now - run.waiting_since
        for uid in list(run.bound):
            world.objects.remove_pod(uid)
        for template, _ in run.templates:
            world.scale(template, 0, "Job")
        group = world.objects.groups[f"default/{run.name}"]
        run.held_by = group.status.reason
        world.delete(group)

    def _pod_changed(self, before: Pod | None, after: Pod | None) -> None:
        if (pod := after or before) is None:
            return
        if change := bool(after and after.node) - bool(before and before.node):
            self._count_use(pod, change)
        if run := self.live.get(pod.group):
            if after and after.node and after.deleted is None:
                run.bound[pod.uid] = pod
            else:
                run.bound.pop(pod.uid, None)
            self._follow(run, pod)

    def _count_use(self, pod: Pod, change: int) -> None:
        seconds = -change * pod.spec.requests[GPU] * (self._world.now - START)
        self._used[self._queues.get(f"default/{pod.group}", "")] += seconds
        self._idle[pod.node] -= seconds

    def _follow(self, run: _Run, changed: Pod) -> None:
        world, now = self._world, self._world.now
        if run.since is None and len(run.bound) >= run.job.minimum:
            run.since, run.has_run = now, True
            run.waited += now - run.waiting_since
            if run.job.duration < math.inf:
                world.clock.after(run.job.duration, partial(self._end, run, now))
        elif run.since is not None and len(run.bound) < run.job.minimum:
            records = (group.status.preemption for group in world.objects.groups.values())
            if any(changed.uid in victim.pods for each in records if each for victim in each.victims):
                pods = (changed, *run.bound.values())
                self._lost[run.job.queue] += sum(pod.spec.requests[GPU] for pod in pods) * (now - run.since)
                self._preemptions[run.job.queue] += 1
            run.since, run.waiting_since = None, now

    def _instance_changed(self, record: Record, started: bool) -> None:
        seconds = (-1 if started else 1) * record.capacity.get(GPU, 0) * (self._world.now - START)
        self._paid += seconds
        self._idle[record.id] += seconds
        if started and record.capacity.get(GPU, 0):
            batch = (m for m in self._world.machines.values() if m.batch and m.batch.id == record.launch_id)
            self._bought_for[record.id] = self._queues.get(next((each.group for each in batch), ""), "")

    def notices(self) -> list[str]:
        """Why some gangs never ran, by the cause that holds them at the end."""
        held = defaultdict(list)
        for run in self._runs:
            if not run.has_run and run.held_by:
                held[run.held_by.code].append(run)
        return [
            f"Groups that never ran, for {code}: {len(runs):,}. "
            f"For example {runs[0].job.name}: {runs[0].held_by}"
            for code, runs in held.items()
        ]

    def close(self) -> tuple[tuple[QueueOutcome, ...], float, float]:
        """End the accounts. Returns each queue's, and the GPU-hours that were paid for and idle."""
        for run in list(self.live.values()):
            self._end(run)
        for pod in [pod for pod in self._world.pods.values() if pod.node]:
            self._count_use(pod, -1)
        for record in self._world.kubelets.live.values():
            self._instance_changed(record, False)
        idle, by_queue = defaultdict[str, float](float), defaultdict(list)
        for instance, queue in self._bought_for.items():
            idle[queue] += self._idle[instance]
        for run in self._runs:
            by_queue[run.job.queue].append(run)
        total = sum(self._used[name] for name in by_queue)
        outcomes = tuple(
            QueueOutcome(
                name,
                len(runs),
                sum(not run.has_run for run in runs),
                Waits.of([run.waited for run in runs if run.has_run]),
                round(self._used[name] / total, 4) if total else 0.0,
                _hours(self._used[name]),
                _hours(idle[name]),
                _hours(self._lost[name]),
                self._preemptions[name],
            )
            for name, runs in sorted(by_queue.items())
        )
        return outcomes, _hours(self._paid), _hours(sum(idle.values()))


def _hours(seconds: float) -> float:
    return round(max(0.0, seconds) / 3600, 2)
