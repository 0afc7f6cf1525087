"""Let an operator in another process meet a Wire: a server on loopback, in front of moto's."""

import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

from botocore.awsrequest import AWSRequest
from botocore.httpsession import URLLib3Session

from tests.cloud.ec2.account import endpoint, environment


def _answer(wire, method, path, headers, body):
    request = AWSRequest(method, endpoint() + path, headers, body).prepare()
    service = re.search(r"/(\w+)/aws4_request", headers["Authorization"])[1]
    operation = headers.get("X-Amz-Target", "").partition(".")[2] or dict(parse_qsl(body)).get("Action")
    response = wire.send(request, f"before-send.{service}.{operation}") or URLLib3Session().send(request)
    if operation != "DescribeInstances":
        return response.status_code, response.content
    return response.status_code, wire.reservations.annotated(response.text).encode()


@contextmanager
def relay(wire):
    """Yields the environment that sends a process's calls through it."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
            status, content = _answer(wire, self.command, self.path, dict(self.headers), body)
            self.send_response(status)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield environment() | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}"}
        finally:
            server.shutdown()
