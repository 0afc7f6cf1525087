"""The queue benchmark measures what it says. Its figures are not judged here."""

import json

from typer.testing import CliRunner

from provisor.bench import queues
from provisor.cli.main import app


def test_both_variants_are_reported_for_two_to_five_types_and_three_sizes(monkeypatch):
    monkeypatch.setattr(queues, "_HEARD_PER_WINDOW", 6)
    result = CliRunner().invoke(app, ["bench", "queues", "--groups=2", "--windows=2", "-o", "json"])
    report = json.loads(result.stdout)
    sizes = [(2, 2), (2, 3), (2, 4), (2, 5), (20, 2), (200, 2)]
    assert [(each["groups"], each["resourceTypes"]) for each in report["cases"]] == sorted(sizes * 2)
    assert [each["finishing"] for each in report["cases"]] == [False, True] * 6
    assert result.exit_code == (report["fiveTypesOverTwo"] > 1.5 or report["tenTimesTheGroups"] > 15)


def test_a_round_that_scales_badly_fails_the_benchmark(monkeypatch):
    monkeypatch.setattr(queues.Backlog, "window", lambda self: 1 / self.case.groups**2)
    result = CliRunner().invoke(app, ["bench", "queues", "--groups=1", "--windows=1"])
    assert result.exit_code == 1 and "100 groups cost 100.0 times 10" in result.stdout
