"""A cluster in memory, on a virtual clock, run by the same `decide` as a real one."""

from provisor.simulate.driver import Crash
from provisor.simulate.world import World

__all__ = ["Crash", "World"]
