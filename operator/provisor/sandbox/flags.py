"""How each program of the control plane is set up: quick, private, and with no limit on request rates."""

from pathlib import Path

# etcd takes host:port as the name of a socket file in its working directory, the sandbox's private
# folder. On a TCP port, any user of the machine could read and write the cluster around RBAC.
_ETCD = "unix://etcd:2379"
_ETCD_PEER = "unix://etcd:2380"

_NO_RATE_LIMIT = ["--kube-api-qps=2000", "--kube-api-burst=4000"]


def etcd() -> list[str]:
    return [
        "--data-dir=etcd",
        f"--listen-client-urls={_ETCD}",
        f"--advertise-client-urls={_ETCD}",
        f"--listen-peer-urls={_ETCD_PEER}",
        f"--initial-advertise-peer-urls={_ETCD_PEER}",
        f"--initial-cluster=default={_ETCD_PEER}",
        "--unsafe-no-fsync",
        "--logger=zap",
        "--log-level=warn",
    ]


def api_server(port: int, certificate: Path, key: Path, tokens: Path) -> list[str]:
    return [
        f"--etcd-servers={_ETCD}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        f"--secure-port={port}",
        f"--tls-cert-file={certificate}",
        f"--tls-private-key-file={key}",
        f"--token-auth-file={tokens}",
        "--anonymous-auth=false",
        "--authorization-mode=RBAC",
        "--service-account-issuer=https://kubernetes.default.svc",
        f"--service-account-key-file={key}",
        f"--service-account-signing-key-file={key}",
        "--service-cluster-ip-range=10.96.0.0/16",
        # No container runs here, so a pod need not wait for its ServiceAccount to exist.
        "--disable-admission-plugins=ServiceAccount",
        "--allow-privileged=true",
        "--enable-priority-and-fairness=false",
        "--feature-gates=MutatingAdmissionPolicy=true",
        "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
        "--profiling=false",
    ]


def scheduler(kubeconfig: Path) -> list[str]:
    return [f"--kubeconfig={kubeconfig}", "--leader-elect=false", "--secure-port=0", *_NO_RATE_LIMIT]


def controller_manager(kubeconfig: Path) -> list[str]:
    return [
        *scheduler(kubeconfig),
        # These hand out tokens and certificates to containers, of which there are none.
        "--controllers=*,-serviceaccount-token,-root-ca-cert-publisher",
        "--flex-volume-plugin-dir=volume-plugins",
    ]
