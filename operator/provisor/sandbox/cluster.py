"""Bring a sandbox up: the control plane, provisor's resources, the fake cloud and the operator."""

import secrets
import sys
from collections.abc import Callable, Mapping, Sequence
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from types import TracebackType
from typing import Self

from provisor.api import crds, gate_webhook
from provisor.cloud import fake
from provisor.kube import Client, KubeError, kinds
from provisor.model.keys import GROUP_LABELS
from provisor.sandbox import flags, keys, programs
from provisor.sandbox.folder import Folder, Watchdog
from provisor.sandbox.processes import Process, free_port, wait_until

PROVISOR = (sys.executable, "-P", "-m", "provisor")

_START_SECONDS = 120.0
# The operator compiles its kernels the first time that it runs.
_OPERATOR_SECONDS = 600.0
# Fewer collections, for some more memory. Older etcd releases refuse to start on Arm without the second.
_SERVER_ENV = {"GOGC": "300", "ETCD_UNSUPPORTED_ARCH": "arm64"}


class Sandbox:
    """As a context manager, a control plane with provisor's CRDs that ends with the block unless kept."""

    client: Client

    def __init__(self, root: Path) -> None:
        self.folder = Folder(root.expanduser().resolve())
        self.certificate = self.folder.state / "server.crt"
        self.key = self.folder.state / "server.key"
        self.servers: dict[str, Process] = {}
        self._kept = False

    def __enter__(self) -> Self:
        self._programs = programs.locate()
        self.folder.claim()
        self._watchdog = Watchdog(self.folder)
        try:
            self._start_control_plane()
        except BaseException:
            self.__exit__(None, None, None)
            raise
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        if not self._kept:
            self.folder.clear()
        self._watchdog.dismiss()

    def keep(self) -> None:
        """Leave everything running after the block, until `provisor sandbox down`."""
        self._kept = True

    def spawn(self, name: str, argv: Sequence[str], env: Mapping[str, str] | None = None) -> Process:
        """Start a process that is pointed at this cluster and ends with it."""
        # A process that is killed leaves its temporary files, so they go where they will be deleted.
        env = {"KUBECONFIG": str(self.folder.kubeconfig), "TMPDIR": str(self.folder.state), **(env or {})}
        return Process(argv, env, self.folder.logs / f"{name}.log", self.folder.registry)

    def start_provisor(self, catalog: Path | None = None, *, operator: bool = True) -> None:
        """Gate gangs, start the fake cloud and, unless told not to, the operator."""
        self.servers["fake-cloud"] = self.spawn("fake-cloud", [*PROVISOR, "fake-cloud"])
        if operator:
            port = free_port()
            # kubectl shares the machine with the control plane, and can take over 10 s for one file.
            argv = [*PROVISOR, "run", "--provider=fake", "--batch-max=30s", *listen_flags(port)]
            if catalog:
                argv.append(f"--catalog={catalog.resolve()}")
            self.servers["operator"] = self.spawn("operator", argv)
            self.wait_for_operator(self.servers["operator"], port)
        self.gate_gangs()

    def wait_for_operator(self, operator: Process, port: int) -> None:
        wait_until(lambda: _answers(port, "/readyz"), operator, self.servers.values(), _OPERATOR_SECONDS)

    def gate_gangs(self) -> None:
        for manifest in gate_webhook.policy_manifests("provisor-sandbox-gang-gate"):
            self.client.apply(self.client.kind_of(manifest), manifest)
        self._wait("kube-apiserver", self.gates_gangs)

    def gates_gangs(self) -> bool:
        """Whether a group's pod would be gated now. Admission rules take a moment to come into force."""
        pod = {
            "metadata": {"generateName": "probe-", "labels": {GROUP_LABELS[0]: "probe"}},
            "spec": {"containers": [{"name": "probe", "image": "probe"}]},
        }
        return "schedulingGates" in self.client.create(kinds.POD, pod, dry_run=True)["spec"]

    def install_crds(self) -> None:
        manifests = [*crds.manifests(), *fake.crds()]
        names = [self.client.apply(kinds.CRD, manifest)["metadata"]["name"] for manifest in manifests]
        self._wait("kube-apiserver", lambda: all(map(self._established, names)))

    def wait_for_api_server(self) -> None:
        self._wait("kube-apiserver", lambda: self.client.read("/readyz"))

    def _established(self, name: str) -> bool:
        crd = self.client.get(kinds.CRD, name)
        version = f"{crd['spec']['group']}/{crd['spec']['versions'][0]['name']}"
        return any(kind.name == name for kind in self.client.served(version))

    def _start_control_plane(self) -> None:
        self._serve("etcd", flags.etcd())
        port, token, tokens = free_port(), secrets.token_urlsafe(32), self.folder.state / "tokens.csv"
        self.server = f"https://127.0.0.1:{port}"
        keys.write_certificate(self.certificate, self.key)
        keys.write_private(tokens, f"{token},admin,admin,system:masters\n")
        keys.write_kubeconfig(self.folder.kubeconfig, self.server, self.certificate, token)
        self._serve("kube-apiserver", flags.api_server(port, self.certificate, self.key, tokens))
        for tool in programs.TOOLS:
            if (self._programs / tool).exists():
                (self.folder.tools / tool).symlink_to(self._programs / tool)
        self.client = Client.connect(self.folder.kubeconfig)
        self.wait_for_api_server()
        self._serve("kube-scheduler", flags.scheduler(self.folder.kubeconfig))
        # The garbage collector looks for new kinds only twice a minute, so ours must be there before it.
        self.install_crds()
        self._serve("kube-controller-manager", flags.controller_manager(self.folder.kubeconfig))
        self._wait(
            "kube-controller-manager", lambda: self.client.get(kinds.SERVICE_ACCOUNT, "default", "default")
        )

    def _serve(self, name: str, arguments: list[str]) -> None:
        self.servers[name] = self.spawn(name, [str(self._programs / name), *arguments], _SERVER_ENV)

    def _wait(self, name: str, ask: Callable[[], object]) -> None:
        def ready() -> object:
            try:
                return ask()
            except KubeError:
                return False

        wait_until(ready, self.servers[name], self.servers.values(), _START_SECONDS)


def listen_flags(port: int) -> list[str]:
    """The operator's flags for serving its probes and metrics on loopback only."""
    return ["--bind-address=127.0.0.1", f"--probe-port={port}"]


def _answers(port: int, path: str) -> bool:
    connection = HTTPConnection("127.0.0.1", port, timeout=5)
    try:
        connection.request("GET", path)
        return connection.getresponse().status == 200
    except (OSError, HTTPException):
        return False
    finally:
        connection.close()
