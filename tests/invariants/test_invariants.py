"""Random stories break no invariant, recover once their faults end, and come to rest.

PROVISOR_TEST_RUNS sets how many are told, and PROVISOR_TEST_SEED the first.
"""

import os
from collections import Counter

import pytest

from provisor.simulate import World
from tests.builders import pod
from tests.invariants.judge import Judge
from tests.invariants.outcomes import HOUR, unrecovered
from tests.invariants.story import CATALOG, FOREIGN, Story
from tests.policy.disruption.scenes import owner

RUNS = int(os.environ.get("PROVISOR_TEST_RUNS", "200"))
FIRST = int(os.environ.get("PROVISOR_TEST_SEED", "0"))
EXERCISED = {
    *("Empty", "Underutilized", "Drifted", "Interrupted", "LaunchFailed", "RegistrationTimeout"),
    *("replacement", "gang", "vain purchase", "started first"),
}
# The longest wait before a purchase, and time for a drain that holds the limits to get out of its way.
RECOVERY_SECONDS = HOUR + 900


def come_to_rest(world):
    """Wait until nothing is written or due for hours, but for a blocked drain or a waiting group."""
    for _ in range(200):
        revision = world.objects.revision
        world.run(130)
        if world.objects.revision != revision or not world.driver:
            continue
        if (due := world.driver.next_at()) > world.now + 3 * HOUR:
            return
        waits = world.decision.actions or any(each.group and not each.node for each in world.pods.values())
        if waits and due < world.now + 400:  # A group that waits is solved for every five minutes.
            world.run(400)
            if world.objects.revision == revision:
                return
        elif due > world.now + 130:
            world.run(due - world.now)
    raise AssertionError(f"it never comes to rest: {world.decision}")


def watch(world, allow=lambda action: True):
    """Put a judge over a world. `allow` may lose an action on its way."""
    judge = Judge(world)

    def judged(action):
        if allowed := allow(action):
            judge.acting(action)
        return allowed

    world.hooks.decided, world.hooks.allow = judge.decided, judged
    return judge


def play(story):
    world = story.world
    judge = watch(world, story.mistreat)
    world.hooks.arrange = lambda actions: story.luck.sample(actions, len(actions))
    story.tell(judge.outcomes.input_changed)
    story.calm_down()
    recovered = world.run(RECOVERY_SECONDS, until=lambda: not unrecovered(world, CATALOG))
    assert recovered, f"7: {unrecovered(world, CATALOG)} are left waiting: {world.decision.waiting}"
    come_to_rest(world)
    judge.at_rest()
    assert not unrecovered(world, CATALOG), "7: a pod waits at rest"
    if story.draw.random() < 0.25:
        judge.outcomes.input_changed()
        story.leave()
        come_to_rest(world)
        assert not (world.machines or world.kubelets.live or set(world.nodes) - {FOREIGN}), (
            "7: something is left"
        )
    return judge.seen + judge.outcomes.seen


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
    assert RUNS < 200 or set(seen) >= EXERCISED


@pytest.mark.parametrize("seed", [759, 2409, 5123, 5277, 6282, 6823, 21307])
def test_a_rare_story_that_invites_a_loop_comes_to_rest(seed):
    assert play(Story(seed))


def static_pod_on_every_node(world):
    world.set_faults(static_pods=[pod("proxy", 1)])
    world.scale(pod("app", 1.5), 1)


def pod_that_shrinks_once_ready(world):
    world.set_faults(resized={"app": pod(cpu=0.5).spec.requests})
    world.scale(pod("app", 3), 2)  # One alone would have its successor started first.


@pytest.mark.parametrize(
    ("scene", "found"),
    [(static_pod_on_every_node, "purchases for app"), (pod_that_shrinks_once_ready, "evictions of app")],
)
def test_the_judge_catches_the_loop_of_an_operator_that_learns_nothing(scene, found, monkeypatch):
    def run():
        world = World(CATALOG, owner(eviction_price=0))
        watch(world)
        scene(world)
        world.run(HOUR)

    run()
    monkeypatch.setattr("provisor.policy.machines.measuring.measure", lambda *_: None)
    monkeypatch.setattr("provisor.policy.state.Changes.note_setback", lambda *_: None)
    monkeypatch.setattr("provisor.policy.disruption.candidates.Candidate.resumes_at", 0)
    if "evictions" in found:  # This loop buys too, and that check would come first.
        monkeypatch.setattr("tests.invariants.outcomes._VAIN_PURCHASES", 1000)
    with pytest.raises(AssertionError, match=f"3: .* {found} did not help"):
        run()
