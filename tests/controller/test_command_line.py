import re
from fractions import Fraction
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from provisor.cli.main import app
from provisor.cli.run import TIMEOUTS
from provisor.controller.lease_settings import Published, from_annotations
from provisor.controller.metrics import sample_names
from provisor.model.errors import InvalidInput
from provisor.model.settings import Settings
from provisor.model.values import FrozenMap
from tests.builders import limits

DOCS = Path(__file__).parents[2] / "docs"
MANUAL = "".join((DOCS / name).read_text() for name in ("operating.md", "monitoring.md"))


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("run --batch-idle soon", "--batch-idle"),
        ("run --timeout gnag=1m", "gang"),
        ("run --timeout gang", "--timeout gang"),
        ("run --timeout backoff=0s", "--timeout backoff"),
        ("run --webhook-port 9443", "--webhook-cert"),
        ("run --webhook-port 9443 --webhook-cert absent --webhook-key absent", "No such file"),
        (f"run --webhook-port 9443 --webhook-cert {__file__} --webhook-key {__file__}", "PEM"),
        ("uninstall", "--keep-nodes"),
        ("uninstall --drain --keep-nodes", "either"),
    ],
)
def test_a_wrong_flag_is_refused_before_the_cluster_is_touched(arguments, named):
    error = CliRunner().invoke(app, arguments.split()).exception
    assert isinstance(error, InvalidInput) and named in str(error)


def test_published_settings_are_read_back_exactly():
    settings = Settings(
        limits=limits(nodes=3, cpu=8), overcommit_by_resource=FrozenMap({"cpu": Fraction(4, 3)})
    )
    noted = Published(settings, "ec2", "prod", "eu-west-1")
    assert from_annotations(noted.annotations()) == noted
    assert from_annotations(dict.fromkeys(noted.annotations(), "{")) is None


def test_the_manual_names_every_flag_timeout_and_metric():
    run = typer.main.get_command(app).get_command(None, "run")
    metrics = {
        re.sub("^provisor_|_(bucket|sum|count)$", "", name) for name in sample_names() if "provisor" in name
    }
    wanted = {*(option.opts[0] for option in run.params), *TIMEOUTS, *metrics}
    assert {name for name in wanted if not re.search(f"`{name}[ `{{]", MANUAL)} == set()
