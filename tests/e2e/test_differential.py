"""The solver against the real kube-scheduler, on random small clusters that use every rule.

Planned pods must bind where they were planned, and no pod may bind on a node that we say it does
not fit. PROVISOR_DIFFERENTIAL_SEEDS=FIRST:END plays other cases than the short default round, and
PROVISOR_DIFFERENTIAL_CLAIMS is the share of them that have device claims.
"""

import os
from collections import Counter

from tests.e2e.differential.cases import Case
from tests.e2e.differential.stage import Stage
from tests.e2e.differential.trial import Disagreement, Trial

_CHOSEN = os.environ.get("PROVISOR_DIFFERENTIAL_SEEDS")
# In cases 204 and 215 both a spread and unlike devices have a say in the order of binding.
SEEDS = range(*map(int, _CHOSEN.split(":"))) if _CHOSEN else [*range(20), 204, 215]
CLAIMS = float(os.environ.get("PROVISOR_DIFFERENTIAL_CLAIMS", "0.3"))
# The scheduler may answer from a cache that lags. A real disagreement repeats however long we pause.
PAUSES = (0.0, 0.2, 1.0)


def test_the_scheduler_agrees_with_the_solver(cluster):
    stage, tally, disagreements = Stage(cluster), Counter(), {}
    for seed in SEEDS:
        for attempt, stage.pause in enumerate(PAUSES):
            prefix = f"c{seed}-{attempt}"
            file = cluster.dir / f"{prefix}.json"
            try:
                tally += Trial(stage, Case(seed, prefix, CLAIMS), file).play()
            except Disagreement as error:
                disagreements[seed] = f"{error} (see {file})"
                print(seed, disagreements[seed])
            else:
                tally["agreed only on a retry"] += bool(disagreements.pop(seed, None))
                break
            finally:
                stage.clear()
    print(f"{len(SEEDS)} cases: {dict(tally)}")
    assert disagreements == {}
    assert min(tally[each] for each in ("on hosts", "on new machines", "pending", "refused one node")) > 0
