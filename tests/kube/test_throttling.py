"""A request that priority and fairness turns away is sent again, after the time that it names.

The sandbox's API server cannot be made to say so at will, so a few bytes on loopback do.
"""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import yaml

from provisor.kube import Client, KubeError, kinds, session


@pytest.fixture
def throttled(tmp_path, monkeypatch):
    """A client whose first request is refused, and the waits that it has made."""
    statuses, waits = [429], []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response(statuses.pop() if statuses else 200)
            self.send_header("Retry-After", "3")
            self.end_headers()
            self.wfile.write(b"{}")

        do_POST = do_GET

    server = HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    config = {
        "clusters": [{"name": "c", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "current-context": "c",
    }
    (path := tmp_path / "config").write_text(yaml.safe_dump(config))
    monkeypatch.setattr(session.time, "sleep", waits.append)
    yield Client.connect(path), waits
    server.shutdown()
    server.server_close()


def test_it_waits_as_long_as_it_is_told(throttled):
    client, waits = throttled
    assert (client.get(kinds.NODE, "one"), waits) == ({}, [3])


def test_an_eviction_that_a_budget_refuses_is_not_sent_again(throttled):
    client, waits = throttled
    with pytest.raises(KubeError):
        client.evict("web", "default")
    assert not waits
