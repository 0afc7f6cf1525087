"""Teams that share GPUs: machines of four, a limit, and Jobs that make new pods when theirs are evicted."""

from provisor.model.groups import PreemptionPolicy
from tests.builders import GPU, instance_type, limits, pod, provisioner
from tests.policy.gangs.stories import bound, group, queue, runs, world

G4, G8 = instance_type("g4", 32, 128, 4, gpu=4), instance_type("g8", 64, 256, 8, gpu=8)


def team(name, deserved=None, *, reclaim=True, within_queue=False, min_runtime=0, **fields):
    policy = PreemptionPolicy(reclaim, within_queue, min_runtime)
    return queue(name, deserved={} if deserved is None else {GPU: deserved}, preemption=policy, **fields)


def shared(*things, limit=16, a=8, b=8, types=(G4,), **policy):
    teams = [team("a", a, **policy), team("b", b, **policy)]
    return world(provisioner(limits=limits(gpu=limit)), teams, things, types=types)


def submit(w, name, count, to="a", gpu=1, minimum=None, priority=0, pods=None, **fields):
    """A Job of `count` pods with `gpu` each. `pods` holds further fields of its pods."""
    minimum = minimum or count
    w.add(group(name, minimum, gpu=minimum * gpu, queue=to, created=w.now, **fields))
    w.scale(pod(name, gpu=gpu, group=name, priority=priority, **(pods or {})), count, "Job")


def start(w, name, count, to="a", wait=60, **fields):
    submit(w, name, count, to, **fields)
    assert runs(w, name), w.decision.groups
    w.run(wait)


def borrow(w, *sizes, **fields):
    """Queue a runs gangs of these sizes, named a0, a1 and so on, the oldest first."""
    for index, size in enumerate(sizes):
        start(w, f"a{index}", size, **fields)
    return w


def end(w, name):
    w.scale(pod(name, group=name), 0, "Job")
    w.delete(w.objects.groups[f"default/{name}"])


def evicted(w):
    """The groups that have lost pods to provisor."""
    return {each.group for each in w.tally.evicted}


def running(w):
    return {each.name: len(bound(w, each.name)) for each in w.objects.groups.values() if bound(w, each.name)}


def instances(w):
    return set(w.kubelets.live)
