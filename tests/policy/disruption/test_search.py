"""The search finds the savings that rules between pods would hide, and does not chase a load that swings."""

from provisor.model.catalog import Catalog
from provisor.simulate import World
from tests.builders import S, instance_type, pod, require
from tests.policy.disruption.scenes import kinds, owner


def test_nodes_that_serve_the_same_selector_are_merged():
    teams = "abcdefghij"
    tenants = owner(requirements=[require("team", "In", *teams)], consolidate_after=200)
    world = World(Catalog("test", (S, instance_type("bulk", 8, 16, 3))), tenants)
    for replicas in range(1, 5):
        for team in teams:
            world.scale(pod(team, cpu=2, node_selector={"team": team}), replicas)
        world.run(40)
    assert kinds(world) == ["s"] * 40
    world.run(1500)
    assert kinds(world) == ["bulk"] * 10


def test_a_job_that_comes_and_goes_does_not_merge_and_split_the_same_nodes_each_time():
    world = World(Catalog("test", (S, instance_type("m", 4, 8, 1.8))), owner())
    world.scale(pod("base"), 2)
    for _ in range(6):
        for replicas in (1, 0):
            world.scale(pod("cron", cpu=2), replicas)
            world.run(200)
    assert len(world.tally.evicted) <= 5
