import pytest

from tests.cloud.ec2.account import environment
from tests.cloud.ec2.rig import Ec2Rig


@pytest.fixture(autouse=True)
def _loopback(monkeypatch):
    for name, value in environment().items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def rig():
    rig = Ec2Rig()
    yield rig
    assert not rig.denied, "the printed IAM policy does not allow these"
