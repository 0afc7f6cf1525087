"""Log in and exchange raw HTTP with the API server, through the official client."""

import json
import os
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import urlencode, urlsplit

from provisor.kube.errors import NoCluster, Unknown, error_from

if TYPE_CHECKING:
    from urllib3 import HTTPResponse

# Sixteen writers, and one watch for each kind.
_CONNECTIONS = 48
_CONNECT_SECONDS = 5.0
_MOST_THROTTLED_SECONDS = 20.0
_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


@dataclass(frozen=True, slots=True)
class Credentials:
    """What another HTTP client needs to act as we do. The names are those of `kopf.ConnectionInfo`."""

    server: str
    ca_path: str | None
    insecure: bool
    scheme: str | None
    token: str | None = field(repr=False)
    certificate_path: str | None
    private_key_path: str | None
    default_namespace: str
    proxy_url: str | None


class Session:
    """One login and its connections. Any thread may use it."""

    def __init__(self, kubeconfig: Path | str | None) -> None:
        self._kubeconfig = str(kubeconfig or os.environ.get("KUBECONFIG", ""))
        self._lock = threading.Lock()
        self._log_in()

    def _log_in(self) -> None:
        # Importing the official client takes most of a second, which `provisor plan` must not pay.
        from kubernetes.client import Configuration
        from kubernetes.client.rest import RESTClientObject

        settings = Configuration()
        self.namespace = _load_login(settings, self._kubeconfig)
        # A silent retry would turn "it may have happened" into a misleading refusal.
        settings.retries = False
        settings.keep_alive = True
        settings.connection_pool_maxsize = _CONNECTIONS
        if urlsplit(settings.host).hostname in ("127.0.0.1", "::1", "localhost"):
            settings.proxy = None
        self._settings, self._rest = settings, RESTClientObject(settings)

    def _authorization(self, *, afresh: bool = False) -> str | None:
        with self._lock:
            if afresh:
                # The files may be in the middle of a rotation; the old login is then the best there is.
                with suppress(NoCluster):
                    self._log_in()
            header: str | None = self._settings.get_api_key_with_prefix("BearerToken", alias="authorization")
        return header.strip() if header else None

    def credentials(self) -> Credentials:
        scheme, _, token = (self._authorization(afresh=True) or "").partition(" ")
        settings = self._settings
        return Credentials(
            server=settings.host,
            ca_path=settings.ssl_ca_cert,
            insecure=not settings.verify_ssl,
            scheme=scheme or None,
            token=token or None,
            certificate_path=settings.cert_file,
            private_key_path=settings.key_file,
            default_namespace=self.namespace,
            proxy_url=self._proxy(),
        )

    def _proxy(self) -> str | None:
        proxy = self._rest.pool_manager.proxy
        return str(proxy) if proxy else None

    @contextmanager
    def exchange(
        self,
        action: str,
        method: str,
        path: str,
        *,
        timeout: float,
        query: Mapping[str, object] | None = None,
        body: object = None,
        content_type: str = "application/json",
    ) -> Iterator["HTTPResponse"]:
        """Yield a successful response, still unread. `action` completes "cannot ..." in errors."""
        from urllib3 import Timeout
        from urllib3.exceptions import HTTPError

        given = {key: value for key, value in (query or {}).items() if value}
        target = f"{path}?{urlencode(given)}" if given else path
        content = None if body is None else json.dumps(body).encode()
        limits = Timeout(connect=min(timeout, _CONNECT_SECONDS), read=timeout)

        def send(authorization: str | None) -> "HTTPResponse":
            headers = {"Accept": "application/json", "Content-Type": content_type, "User-Agent": "provisor"}
            if authorization:
                headers["Authorization"] = authorization
            url = self._settings.host.rstrip("/") + target
            # The official client's own call costs a fifth of a request's CPU, and only chooses an encoding.
            response = self._rest.pool_manager.urlopen(
                method, url, body=content, headers=headers, timeout=limits, preload_content=False
            )
            return cast("HTTPResponse", response)

        try:
            response = send(self._authorization())
            if response.status == 401:
                response.drain_conn()
                response = send(self._authorization(afresh=True))
            # A throttled request has changed nothing. For an eviction, the status means a budget's refusal.
            give_up_at = time.monotonic() + min(timeout, _MOST_THROTTLED_SECONDS)
            while (wait := _retry_after(response)) is not None and not path.endswith("/eviction"):
                if time.monotonic() + wait >= give_up_at:
                    break
                response.drain_conn()
                time.sleep(wait)
                response = send(self._authorization())
            if response.status >= 300:
                raise error_from(action, response.data, response.status)
            try:
                yield response
            finally:
                # A response that was read to its end has already given its connection back.
                response.close()
                response.release_conn()
        except (HTTPError, OSError) as error:
            cause = getattr(error.__cause__, "strerror", None) or " ".join(str(error).split())
            raise Unknown(f"cannot {action}: no answer from {self._settings.host} ({cause})") from error

    def close(self) -> None:
        self._rest.close()


def _retry_after(response: "HTTPResponse") -> float | None:
    """The seconds for which the API server's priority and fairness asks us to wait."""
    said = response.headers.get("Retry-After", "")
    return max(1.0, float(said)) if response.status == 429 and said.isdecimal() else None


def _load_login(settings: Any, kubeconfig: str) -> str:
    """Fill in the server and credentials, and return the namespace that goes with them."""
    from kubernetes import config

    in_cluster = not kubeconfig and "KUBERNETES_SERVICE_HOST" in os.environ
    path = kubeconfig or "~/.kube/config"
    try:
        if in_cluster:
            config.load_incluster_config(settings)
            return _OWN_NAMESPACE.read_text().strip()
        if not any(Path(part).expanduser().is_file() for part in path.split(os.pathsep)):
            raise config.ConfigException("there is no such file")
        config.load_kube_config(path, client_configuration=settings, persist_config=False)
        _, context = config.list_kube_config_contexts(path)
        return str(context["context"].get("namespace") or "default")
    except Exception as error:
        # A damaged file raises anything from KeyError to YAMLError, and those may quote a token.
        known = isinstance(error, config.ConfigException | OSError)
        cause = str(error).rstrip(".") if known else "it is not a valid kubeconfig"
        raise NoCluster(
            f"cannot log in with {'the ServiceAccount of this pod' if in_cluster else path}: {cause}. "
            "Set KUBECONFIG to a cluster's kubeconfig, or start a local one with `provisor sandbox up`."
        ) from None
