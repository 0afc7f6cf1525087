"""Gangs and queues in a replay."""

import json

import pytest
from msgspec.structs import replace

from provisor.model.catalog import Catalog
from provisor.model.errors import InvalidInput
from provisor.simulate.replay import Setup, replay
from provisor.simulate.trace import read_trace
from tests.builders import GPU, limits, provisioner
from tests.policy.gangs.stories import queue
from tests.policy.gangs.teams import G4, team
from tests.simulate.test_replay import simulate

HEADER = "group,queue,replicas,cpu_milli,memory_mib,num_gpu,creation_time,duration\n"
SETUP = Setup(Catalog("test", (G4,)), (provisioner(limits=limits(gpu=8)),))
CONTEST = "long,a,2,1000,1024,4,0,7200\nshort,b,1,1000,1024,4,3660,1800\n"


@pytest.fixture
def trace(tmp_path):
    def save(rows, header=HEADER):
        (tmp_path / "jobs.csv").write_text(header + rows)
        return tmp_path / "jobs.csv"

    return save


def by_queue(path, *queues):
    run = replay(read_trace(path), replace(SETUP, queues=queues), periods=4)
    return run, {each.name: each for each in run.queues}


def test_a_gang_runs_for_its_duration_however_long_it_has_waited(trace):
    run, found = by_queue(trace(CONTEST))
    assert (found["a"].gpu_hours_used, found["b"].gpu_hours_used, found["b"].share) == (16, 2, 0.1111)
    assert found["b"].wait_seconds.p95 == pytest.approx(3600, abs=5)
    assert run.hours == pytest.approx(2.52, abs=0.01) and not run.provisor.evictions
    assert run.gpu_hours_paid - run.gpu_hours_idle == pytest.approx(18, abs=0.02)
    assert run.provisor.bill == pytest.approx(run.gpu_hours_paid, abs=0.01)


def test_what_a_preempted_gang_had_done_is_lost_and_it_runs_again(trace):
    run, found = by_queue(trace(CONTEST), team("a", 4), team("b", 4))
    assert found["b"].wait_seconds.max < 10 and (found["a"].preemptions, run.provisor.evictions) == (1, 2)
    assert found["a"].gpu_hours_lost == pytest.approx(8, abs=0.02)
    assert found["a"].gpu_hours_used == pytest.approx(24, abs=0.02)


def test_a_gang_that_never_runs_is_reported_and_the_replay_ends(trace):
    run, found = by_queue(trace(CONTEST), queue("a", capability={GPU: 4}))
    assert [each.never_ran for each in found.values()] == [1, 1] and run.provisor.never_placed == 3
    assert run.hours == 2
    said = " ".join(run.notices)
    assert (
        "long: it needs nvidia.com/gpu 8, and queue a is capped" in said and "queue b does not exist" in said
    )


def test_lines_of_one_group_are_one_gang(trace):
    [job] = read_trace(trace("mpi,a,1,500,512,0,10,60\nmpi,,2,1000,1024,4,10,\n")).jobs
    assert (job.minimum, job.queue, job.duration, [count for _, count in job.parts]) == (3, "a", 60, [1, 2])


@pytest.mark.parametrize(
    ("rows", "said"),
    [
        ("x,a,1,1,1,1,0,60\nx,b,1,1,1,1,0,60\n", "queue.*differs from line 2"),
        ("x,a,1,1,1,1,0,-5\n", "duration.*not possible"),
    ],
)
def test_a_wrong_line_is_named(trace, rows, said):
    with pytest.raises(InvalidInput, match=said):
        read_trace(trace(rows))


def test_each_format_shows_the_queues_and_their_names_stay_text(trace):
    path = trace("x,<b>,1,1000,1024,1,0,600\n")
    assert json.loads(simulate(path, "-o", "json"))["queues"][0]["gpuHoursUsed"] == 0.17
    assert "GPU-hours paid for" in simulate(path)
    page = simulate(path, "-o", "html")
    assert "&lt;b&gt;" in page and "<td><b>" not in page
