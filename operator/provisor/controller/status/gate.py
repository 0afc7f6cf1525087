"""Whether a gang's pods are gated. A dead webhook is silent, so a pod is sent through it as a dry run."""

import socket
from urllib.parse import urlsplit

from provisor.analysis.health import Finding, Level
from provisor.controller.release import gate_rules
from provisor.kube import Body, Client, Forbidden, KubeError, kinds
from provisor.model import keys

_CHECK, _HOOK = "webhook", f"gang.{keys.GROUP}"
_FIX = "check the operator's pods, Service and certificate, and that the API server can reach their port"
_CONNECT_SECONDS = 3.0


def finding(client: Client, *, wanted: bool) -> Finding:
    """`wanted` says that the operator would lift a gate."""
    try:
        rules = gate_rules(client)
        hooks = [
            client.get(kind, name) for kind, name in rules if kind == kinds.MUTATING_WEBHOOK_CONFIGURATION
        ]
        if not rules:
            if not wanted:
                return Finding(_CHECK, Level.OK, "none is installed, and this mode needs none")
            message = "no webhook or admission policy gates a gang's pods, so part of one may start alone"
            return Finding(
                _CHECK, Level.WARNING, message, "if you run gangs, set the chart's gangGate.method"
            )
        gated, error = _try_pod(client, hooks)
        # Beside a policy, a pod is gated whether or not the webhook answers.
        proven = gated and len(hooks) == len(rules)
        silence = "" if proven else next(filter(None, (_why_silent(client, each) for each in hooks)), "")
    except Forbidden as refusal:
        return Finding(_CHECK, Level.UNKNOWN, f"you {refusal}", "run this as an administrator")
    if silence or _HOOK in error or (hooks and gated is False):
        why = silence or error or "a trial pod came back without the gate"
        return Finding(
            _CHECK, Level.FAULT, f"the webhook {hooks[0]['metadata']['name']} does not answer: {why}", _FIX
        )
    if gated is None:
        return Finding(
            _CHECK, Level.UNKNOWN, f"a trial pod was refused: {error}", "it needs `create` on pods"
        )
    if not gated:
        message = f"the admission policy {rules[-1][1]} left a trial pod without the gate"
        return Finding(_CHECK, Level.FAULT, message, "check its binding, which `helm upgrade` restores")
    if not wanted:
        message = "gangs are gated, and an operator in this mode lifts no gate"
        return Finding(_CHECK, Level.WARNING, message, f"delete the {rules[0][0].kind} {rules[0][1]}")
    return Finding(_CHECK, Level.OK, f"the {'webhook' if hooks else 'admission policy'} gates a trial pod")


def _try_pod(client: Client, hooks: list[Body]) -> tuple[bool | None, str]:
    """Whether it came back gated, or else the error."""
    selectors = (hook.get("namespaceSelector", {}) for each in hooks for hook in each["webhooks"])
    exempt = {
        name
        for selector in selectors
        for rule in selector.get("matchExpressions", ())
        if rule["operator"] == "NotIn"
        for name in rule["values"]
    }
    # It passes the restricted Pod Security level, and any quota that asks for requests.
    size = {"cpu": "1m", "memory": "1Mi"}
    container = {
        "name": "trial",
        "image": "trial",
        "resources": {"requests": size, "limits": size},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "runAsNonRoot": True,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
    gated, error = None, "every namespace that was tried is exempt"
    for namespace in dict.fromkeys((client.namespace, "default", "kube-public")):
        if namespace in exempt or namespace == "kube-system":
            continue
        labels = {keys.GROUP_LABELS[0]: "provisor-status"}
        metadata = {"generateName": "provisor-status-", "namespace": namespace, "labels": labels}
        try:
            pod = client.create(
                kinds.POD, {"metadata": metadata, "spec": {"containers": [container]}}, dry_run=True
            )
        except KubeError as refusal:
            error = str(refusal)
        else:
            gated, error = {"name": keys.GANG_GATE} in pod["spec"].get("schedulingGates", ()), ""
        if gated or _HOOK in error or (hooks and gated is False):
            break
    return gated, error


def _why_silent(client: Client, configuration: Body) -> str:
    target = configuration["webhooks"][0]["clientConfig"]
    if service := target.get("service"):
        name, namespace = service["name"], service["namespace"]
        if (found := client.find(kinds.SERVICE, name, namespace)) is None:
            return f"its Service {namespace}/{name} does not exist"
        slices = client.list(kinds.ENDPOINT_SLICE, namespace, labels=f"kubernetes.io/service-name={name}")
        ready = (
            e.get("conditions", {}).get("ready", True) for each in slices for e in each.get("endpoints") or ()
        )
        alive = found["spec"].get("type") == "ExternalName" or any(ready)
        return "" if alive else f"its Service {namespace}/{name} has no ready endpoint"
    address = urlsplit(target["url"])
    try:
        socket.create_connection((address.hostname, address.port or 443), _CONNECT_SECONDS).close()
    except ConnectionRefusedError:
        return f"{address.netloc} refuses connections"
    except OSError:
        pass  # The API server may reach what this machine cannot.
    return ""
