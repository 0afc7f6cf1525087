from provisor.cloud.fake import FakeCloud
from provisor.cloud.readiness import IN_STOCK, Readiness, stock_of
from provisor.model import keys
from provisor.model.catalog import Catalog, Scope
from provisor.model.provisioners import Outage, ProvisionerStatus
from tests.builders import TYPES, provisioner, require


def problem_of(subject, checked=True):
    readiness = Readiness(FakeCloud(Catalog("test", TYPES), lambda: 0.0), lambda: 0.0, lambda: None)
    readiness.follow([subject])
    for job in readiness.due() if checked else ():
        job()
    return readiness.judged(subject).problem


def test_a_provisioner_buys_nothing_until_it_has_been_checked():
    assert problem_of(provisioner(), checked=False)
    assert not problem_of(provisioner())


def test_a_requirement_that_nothing_meets_is_named_with_what_would():
    problem = problem_of(provisioner(requirements=[require(keys.ZONE, "In", "z")]))
    assert "topology.kubernetes.io/zone In [z]" in problem and "use one of a, b, c" in problem


def test_a_label_of_the_users_own_needs_no_offering():
    assert not problem_of(provisioner(requirements=[require("team", "In", "ml", "web")]))


def test_a_quota_shows_for_as_long_as_it_hides_offerings():
    hit = provisioner(status=ProvisionerStatus(outages=(Outage(Scope("m"), 180, "VcpuLimitExceeded"),)))
    assert "VcpuLimitExceeded" in stock_of(hit, 179).message
    assert stock_of(hit, 180) == IN_STOCK
