"""Interpreted kernels give the plans that compiled ones do."""

from typing import NamedTuple

import numpy as np
import pytest

from provisor import solver
from provisor.solver.kernels.interpreter import interpret
from provisor.solver.kernels.jit import interpreted
from tests.solver.generator import random_problem


@pytest.mark.parametrize("seed", range(20))
def test_the_plan_is_the_same(seed):
    calls = []
    with interpreted(lambda: not calls.append(1)):
        plan = solver.solve(random_problem(seed))
    assert calls
    assert plan == solver.solve(random_problem(seed))


def test_a_solve_may_change_to_compiled_kernels_midway():
    answers = iter([True, True, True])
    with interpreted(lambda: next(answers, False)):
        plan = solver.solve(random_problem(3))
    assert plan == solver.solve(random_problem(3))


def test_a_division_by_zero_gives_infinity_and_nothing_is_done_twice():
    class Arrays(NamedTuple):
        numbers: np.ndarray

    def divide(arrays):
        arrays.numbers[0] += 1
        return arrays.numbers[0] / arrays.numbers[1]

    arrays = Arrays(np.zeros(2))
    assert interpret(divide, (arrays,)) == np.inf
    assert arrays.numbers[0] == 1
