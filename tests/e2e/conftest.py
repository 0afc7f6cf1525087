"""One control plane for all the tests of a process, emptied between them."""

import pytest

from provisor.sandbox.cluster import Sandbox
from tests.e2e.harness import Cluster
from tests.e2e.reset import Baseline


@pytest.fixture(scope="session")
def sandbox(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("sandbox")) as sandbox:
        yield sandbox


@pytest.fixture(scope="session")
def baseline(sandbox):
    return Baseline(sandbox)


@pytest.fixture
def cluster(sandbox, baseline, tmp_path):
    baseline.restore()
    cluster = Cluster(sandbox, tmp_path)
    yield cluster
    cluster.close()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and isinstance(cluster := getattr(item, "funcargs", {}).get("cluster"), Cluster):
        report.sections.extend(cluster.diagnosis())
    return report
