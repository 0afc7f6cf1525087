"""The operator's ports: both families of addresses, and a certificate that is rotated."""

import socket
import ssl

import pytest

from provisor.controller.probes import listen
from provisor.sandbox import keys
from provisor.sandbox.processes import free_port
from tests.e2e.harness import wait_for


def _has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


@pytest.mark.parametrize(
    "address", ["127.0.0.1", pytest.param("::1", marks=pytest.mark.skipif(not _has_ipv6(), reason="no IPv6"))]
)
def test_by_default_a_probe_of_either_family_is_heard(address):
    with (
        listen("", 0, "--probe-port") as server,
        socket.create_connection((address, server.getsockname()[1]), timeout=5) as probe,
    ):
        assert probe.getpeername()[0] == address


def test_the_webhook_serves_a_rotated_certificate_without_a_restart(cluster):
    certificate, key, port = cluster.dir / "tls.crt", cluster.dir / "tls.key", free_port()
    keys.write_certificate(certificate, key)
    cluster.start_operator(f"--webhook-port={port}", f"--webhook-cert={certificate}", f"--webhook-key={key}")

    def serves_it():
        try:
            return ssl.get_server_certificate(("127.0.0.1", port)).split() == certificate.read_text().split()
        except OSError:  # it is between the two
            return False

    wait_for(serves_it, "the first certificate")
    keys.write_certificate(certificate, key)
    wait_for(serves_it, "the second certificate")
