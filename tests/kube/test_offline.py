"""What the client does before, or without, an API server."""

import subprocess
import sys

import pytest

from provisor.kube import AlreadyExists, Client, Conflict, NoCluster, Rejected, Unknown, kinds
from provisor.kube.errors import error_from


@pytest.mark.parametrize(
    ("status", "answer", "expected"),
    [
        (409, b'{"reason": "AlreadyExists"}', AlreadyExists),
        (409, b'{"reason": "Conflict"}', Conflict),
        (413, b"too large", Rejected),
        (408, b"", Unknown),
        (500, b'{"message": "etcdserver: request timed out"}', Unknown),
        (502, b"<html>Bad Gateway</html>", Unknown),
    ],
)
def test_only_a_definite_refusal_is_rejected(status, answer, expected):
    assert type(error_from("create pods", answer, status)) is expected


@pytest.mark.parametrize("name", ["", ".", ".."])
def test_a_name_cannot_address_the_whole_collection(name):
    with pytest.raises(ValueError, match="not the name of an object"):
        kinds.MACHINE.object_path(name, None)


def test_a_name_stays_one_path_segment():
    assert kinds.POD.object_path("a/b?c", "ml", "status") == "/api/v1/namespaces/ml/pods/a%2Fb%3Fc/status"


@pytest.mark.parametrize("content", [None, "", "users: [{token: s3cret", "- s3cret", "current-context: gone"])
def test_a_bad_kubeconfig_is_named_and_not_quoted(tmp_path, content):
    path = tmp_path / "config"
    if content is not None:
        path.write_text(content)
    with pytest.raises(NoCluster) as raised:
        Client.connect(path)
    assert str(path) in str(raised.value) and "s3cret" not in str(raised.value)


def test_the_official_client_loads_only_on_login():
    check = "import sys, provisor.kube; sys.exit('kubernetes' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
