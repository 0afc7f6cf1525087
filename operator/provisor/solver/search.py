"""Drive the kernels from an encoded problem to the best books that they find."""

import numpy as np

from provisor.solver.arrays import ints
from provisor.solver.budget import NODES
from provisor.solver.encode import Encoding
from provisor.solver.kernels.place import place, replay
from provisor.solver.kernels.tables import State

_NOTHING = ints([])
_EFFORT, _EFFORT_PER_POD = 2_000_000, 500  # offers looked at, before old machines are no longer grown


def first_placement(encoding: Encoding, growth_first: bool = False) -> State:
    state = encoding.empty_state()
    state.now["growth_first"] = growth_first
    state.now["effort"] = _EFFORT + _EFFORT_PER_POD * len(state.log)
    replay(encoding.tables, state, _NOTHING, _NOTHING, _NOTHING, _NOTHING)
    place(encoding.tables, state)
    return state


def search(encoding: Encoding) -> State:
    best = first_placement(encoding)
    if NODES in encoding.budget.names and best.left.any():
        best = min(
            best, first_placement(encoding, growth_first=True), key=lambda each: _score(encoding, each)
        )
    return best


def _score(encoding: Encoding, state: State) -> tuple[list[int], int, int]:
    """Less is better: pods left out, unit by unit, then cost, then machines."""
    left = np.add.reduceat(state.left, encoding.tables.units["first"])
    return left.tolist(), state.now["cost"], state.now["sites"]
