"""Random stories break no invariant, and end in rest.

PROVISOR_TEST_RUNS sets how many are told, and PROVISOR_TEST_SEED the first.
"""

import math
import os
from collections import Counter

from provisor.model.resources import UNLIMITED
from tests.invariants.judge import Judge
from tests.invariants.story import FOREIGN, Story

RUNS = int(os.environ.get("PROVISOR_TEST_RUNS", "200"))
FIRST = int(os.environ.get("PROVISOR_TEST_SEED", "0"))
EXERCISED = {"Empty", "Underutilized", "Drifted", "Interrupted", "LaunchFailed", "replacement", "gang"}


def come_to_rest(world):
    """Wait until nothing is written and no timer is left, but for a blocked drain or a waiting group."""
    for _ in range(200):
        revision = world.objects.revision
        world.run(130)
        if world.objects.revision != revision or not world.driver:
            continue
        if world.driver.next_at() == math.inf:
            return
        polls = world.decision.actions or any(each.group and not each.node for each in world.pods.values())
        if polls and not world.decision.memo.selection.again_at:
            world.run(400)
            if world.objects.revision == revision:
                return
    raise AssertionError(f"it never comes to rest: {world.decision}")


def play(story):
    world, judge = story.world, Judge(story.world)

    def allow(action):
        if allowed := story.mistreat(action):
            judge.acting(action)
        return allowed

    world.hooks.decided, world.hooks.allow = judge.decided, allow
    world.hooks.arrange = lambda actions: story.luck.sample(actions, len(actions))
    story.tell()
    story.calm_down()
    come_to_rest(world)
    stuck = judge.at_rest()
    if not stuck and all(each.limits == UNLIMITED for each in (world.settings, *story.provisioners)):
        waiting = [each.key for each in world.pods.values() if not each.node and not each.group]
        assert not waiting, f"{waiting} are left waiting"
    if story.draw.random() < 0.25:
        story.leave()
        come_to_rest(world)
        assert not (world.machines or world.kubelets.live or set(world.nodes) - {FOREIGN}), (
            "something is left"
        )
    return judge.seen


def test_no_story_breaks_an_invariant():
    seen = Counter()
    for seed in range(FIRST, FIRST + RUNS):
        story = Story(seed)
        try:
            seen += play(story)
        except Exception as error:
            error.add_note(f"PROVISOR_TEST_SEED={seed} PROVISOR_TEST_RUNS=1 repeats this: {story.log}")
            raise
    print(dict(seen))
    assert RUNS < 100 or set(seen) >= EXERCISED
