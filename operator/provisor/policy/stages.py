"""Run a stage so that a bug in it costs only its own actions."""

import traceback
from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

from provisor.model.snapshot import StageError
from provisor.policy.state import Changes, Cluster, Nominations

T = TypeVar("T")
P = ParamSpec("P")
Stage = Callable[Concatenate[Cluster, Nominations, Changes, P], T]
_RETRY_SECONDS = 10.0


class Stages:
    def __init__(self, nominations: Nominations, changes: Changes) -> None:
        self._nominations, self._changes = nominations, changes
        self.errors: list[StageError] = []

    def attempt(self, stage: Stage[P, T], *args: P.args, **kwargs: P.kwargs) -> T | None:
        """Run a stage. If it raises, undo what it changed, note the error and return None."""
        cluster = self._changes.cluster
        undo = self._changes.checkpoint(), self._nominations.checkpoint()
        try:
            return stage(cluster, self._nominations, self._changes, *args, **kwargs)
        except Exception:
            if cluster.snapshot.dry_run:
                raise  # Part of an answer would be taken for all of it.
            for roll_back in undo:
                roll_back()
            self.errors.append(StageError(f"{stage.__module__}.{stage.__name__}", traceback.format_exc()))
            self._changes.solve_by(cluster.now + _RETRY_SECONDS)
            return None
