"""Random stories of teams that preempt each other come to rest, and never leave part of a gang."""

import random
from collections import Counter

from provisor.cloud.fake import Stock
from provisor.model import keys
from provisor.model.actions import EvictPod
from provisor.model.reasons import Code
from provisor.simulate import Crash
from provisor.simulate.driver import KINDS
from tests.builders import GPU, instance_type, limits, node
from tests.invariants.test_invariants import FIRST, RUNS
from tests.policy.disruption.scenes import owner
from tests.policy.gangs.stories import bound, world
from tests.policy.gangs.teams import G4, G8, end, submit, team

HOUR = 3600


class Teams:
    def __init__(self, seed):
        self.draw = draw = random.Random(seed)
        self.luck, self.roughness = random.Random(-seed), draw.choice([0, 0.02, 0.08])
        self.limit, self.jobs, self.seen = draw.choice([8, 16, 20]), {}, Counter()
        teams = [
            team(
                name,
                draw.choice([0, 4, 4, 8, 8, None]),
                reclaim=draw.random() < 0.8,
                within_queue=draw.random() < 0.5,
                min_runtime=draw.choice([0, 0, 200]),
                capability=draw.choice([{}, {}, {GPU: 8}]),
            )
            for name in "abc"
        ]
        types = draw.choice([[G4], [G4, G8], [instance_type("g1", 8, 32, 1, gpu=1), G4, G8]])
        buyer = owner(limits=limits(gpu=self.limit), consolidate_after=draw.choice([10, 60, None]))
        self.world = w = world(buyer, teams, [node("own", 32, gpu=4)] * (draw.random() < 0.3), types=types)
        w.objects.timing.stop = draw.choice([0, 1, 20])
        w.hooks.allow, w.hooks.answered = self._survives, self._survives
        w.hooks.arrange = lambda actions: self.luck.sample(actions, len(actions))
        w.hooks.refuse, w.hooks.decided = self._judge_request, self._judge_decision

    def _survives(self, _):
        if (luck := self.luck.random()) < self.roughness / 2:
            raise Crash
        return luck >= self.roughness

    def _judge_decision(self, *_):
        assert sum(each.capacity[GPU] for each in self.world.kubelets.live.values()) <= self.limit, (
            "3: the limit"
        )

    def _judge_request(self, request):
        w = self.world
        if not isinstance(request, EvictPod) or request.dry_run:
            return
        pod, groups = request.pod, w.objects.groups
        own = groups.get(f"default/{pod.group}")
        assert not pod.do_not_disrupt, "5: a protected pod is evicted"
        machine = next((each for each in w.machines.values() if each.status.node == pod.node), None)
        if own is None or own.status.stopped_at is not None or (machine and machine.deleted is not None):
            return
        # The operator's view may lag, so its claimant may have ended meanwhile.
        claimants = [
            each
            for each in w.snapshot().groups
            if each.status.preemption and any(pod.uid in v.pods for v in each.status.preemption.victims)
        ]
        assert claimants or w.objects.groups[own.key] not in w.snapshot().groups, "5: evicted with no record"
        for each in claimants:
            if each.queue == own.queue:
                assert self.jobs[each.name]["priority"] > pod.spec.priority, "5: no lower priority"
            self.seen["within a queue" if each.queue == own.queue else "reclaim"] += 1
            self.seen["swap"] += bool(each.status.preemption.machines)
            self.seen["surplus"] += not all(v.whole for v in each.status.preemption.victims)

    def tell(self):
        draw, w = self.draw, self.world
        for number in range(draw.randint(5, 12)):
            gpu = draw.choice([1, 1, 2, 4, 4, 8])
            count = draw.randint(1, max(1, 8 // gpu))
            self.jobs[name := f"job{number}"] = {
                "minimum": draw.choice([count, count, 1]),
                "priority": draw.choice([0, 0, 5, 9]),
                "topology_key": draw.choice(["", "", keys.ZONE]),
                "pods": {"do_not_disrupt": draw.random() < 0.08},
            }
            submit(w, name, count, draw.choice("aabc"), gpu, **self.jobs[name])
            w.run(draw.choice([0, 2, 5, 60, 60, 300]))
            self._upset()
        self.roughness = 0
        w.thaw()
        w.cloud.set_faults(stock=())

    def _upset(self):
        draw, w = self.draw, self.world
        match draw.choice(["end", "lose", "stock", "stall", *[""] * 5]):
            case "end" if w.objects.groups:
                end(w, draw.choice(list(w.objects.groups.values())).name)
            case "lose" if w.kubelets.live:
                w.cloud.interrupt(draw.choice(list(w.kubelets.live)), seconds=30)
            case "stock":
                w.cloud.set_faults(stock=(Stock(zone=draw.choice(["", "a"]), limit=0),))
            case "stall":
                w.freeze(*draw.sample(KINDS[:5], 2))
                w.clock.after(draw.choice([1, 5]), w.thaw)

    def judge_rest(self):
        w = self.world
        w.run(HOUR + 900)
        before = len(w.tally.evicted), w.kubelets.started
        w.run(HOUR)
        assert (len(w.tally.evicted), w.kubelets.started) == before, "3: it never comes to rest"
        for group in w.objects.groups.values():
            held = bound(w, group.name)
            guarded = any(each.do_not_disrupt for each in held)
            assert guarded or not 0 < len(held) < group.min_member, f"4: part of {group.name} is left"
            assert not (group.status.preemption or group.status.stopped_at), "7: a preemption never ends"
            self.seen["recovery"] += any(e.reason.code == Code.RECOVERY_TIMEOUT for e in w.tally.events)
        for queue in w.objects.queues.values():
            assert queue.status.allocated[GPU] <= queue.capability.get(GPU, self.limit + 4), "3: a cap"


def test_no_story_of_teams_loops_or_leaves_part_of_a_gang():
    seen = Counter()
    for seed in range(FIRST, FIRST + (RUNS + 4) // 5):
        teams = Teams(seed)
        try:
            teams.tell()
            teams.judge_rest()
        except Exception as error:
            error.add_note(f"PROVISOR_TEST_SEED={seed} PROVISOR_TEST_RUNS=1 repeats this")
            raise
        seen += teams.seen
    print(dict(seen))
    assert RUNS < 200 or set(seen) >= {"reclaim", "within a queue", "swap", "surplus"}


def test_a_plan_that_admission_drops_asks_for_no_further_solve():
    teams = Teams(1229)  # Its plan for avoided offerings is dropped each time that it is made.
    teams.tell()
    teams.judge_rest()
