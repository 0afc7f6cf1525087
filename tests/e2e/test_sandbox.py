"""The sandbox is private, and leaves nothing behind however it ends."""

import ssl
import subprocess
from http.client import HTTPSConnection

import psutil

from provisor.sandbox import processes
from provisor.sandbox.cluster import PROVISOR
from provisor.sandbox.folder import Folder
from tests.e2e.harness import wait_for


def test_only_the_api_server_listens_on_loopback_and_it_wants_the_token(sandbox):
    listening = [
        (name, connection.laddr)
        for name, process in sandbox.servers.items()
        for connection in psutil.Process(process.pid).net_connections("inet")
        if connection.status == psutil.CONN_LISTEN
    ]
    assert [(name, address.ip) for name, address in listening] == [("kube-apiserver", "127.0.0.1")]
    anonymous = HTTPSConnection(
        *listening[0][1], context=ssl.create_default_context(cafile=sandbox.certificate)
    )
    anonymous.request("GET", "/api/v1/pods")
    assert anonymous.getresponse().status == 401
    anonymous.close()
    assert [path.stat().st_mode & 0o077 for path in (sandbox.folder.kubeconfig, sandbox.folder.state)] == [
        0,
        0,
    ]


def test_a_start_that_is_killed_leaves_nothing_running(tmp_path):
    folder = Folder(tmp_path)
    with subprocess.Popen(
        [*PROVISOR, "sandbox", "up", "--dir", tmp_path], stderr=subprocess.PIPE, text=True
    ) as up:
        wait_for(lambda: len(processes.running(folder.registry)) >= 2, "etcd and the API server", timeout=300)
        started = processes.running(folder.registry)
        up.kill()
        assert "Traceback" not in up.communicate()[1]
    wait_for(lambda: not folder.kubeconfig.exists(), "the folder to be cleared")
    assert not any(map(processes.lives, started))


def test_a_bad_catalog_is_refused_before_anything_starts(tmp_path):
    (tmp_path / "catalog.yaml").write_text("instanceTypes: [")
    argv = [*PROVISOR, "sandbox", "up", "--dir", "box", "--catalog", "catalog.yaml"]
    done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "") and "catalog.yaml" in done.stderr
    assert not (tmp_path / "box").exists()
