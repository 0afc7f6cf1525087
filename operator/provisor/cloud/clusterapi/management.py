"""Read the management cluster: our Cluster, and what its MachineDeployments refer to."""

from dataclasses import dataclass

import msgspec

from provisor.cloud.clusterapi import names
from provisor.cloud.clusterapi.bodies import at, is_deleted, labels_of, name_of
from provisor.kube import Body, Client, Forbidden, Kind, NotFound, Unknown
from provisor.model.errors import InvalidInput, ProvisorError

RIGHTS = "grant that right, with the chart's provider.clusterapi values"


@dataclass(frozen=True)
class Template:
    body: Body
    makes: Kind  # the kind of its copies


@dataclass(frozen=True)
class Deployment:
    """A MachineDeployment with its templates."""

    body: Body
    infrastructure: Template
    bootstrap: Template | None  # None where it names a Secret instead

    @property
    def name(self) -> str:
        return name_of(self.body)


@dataclass(frozen=True)
class Reading:
    cluster: Body
    control_plane: Body | None
    deployments: list[Deployment]  # those that opted in
    unreadable: dict[str, InvalidInput]  # by name, those whose templates cannot be had
    machines: list[Body]  # those that we made, disowned or not


class Management:
    """Every call asks the API server, and may raise a ProvisorError."""

    def __init__(self, client: Client, cluster: str, namespace: str) -> None:
        self.client = client
        self._asked = cluster, namespace
        self._found = self._asked if cluster and namespace else None

    @property
    def cluster_name(self) -> str:
        return self._locate()[0]

    @property
    def namespace(self) -> str:
        return self._locate()[1]

    def cluster(self) -> Body:
        if found := self.client.find(names.CLUSTER, self.cluster_name, self.namespace):
            return found
        self._require_cluster_api()
        raise InvalidInput(
            cause=f"there is no Cluster {self.cluster_name} in the namespace {self.namespace}",
            fix="check --cluster-name and --provider-option namespace",
        )

    def machines(self, launch: str = "") -> list[Body]:
        made = f"{names.LAUNCH}={launch}" if launch else names.DEPLOYMENT
        return self._list(
            names.MACHINE, self.namespace, labels=f"{names.CLUSTER_NAME}={self.cluster_name},{made}"
        )

    def machine(self, name: str) -> Body | None:
        return self.client.find(names.MACHINE, name, self.namespace)

    def read(self) -> Reading:
        cluster, references = self.cluster(), _References(self.client, self.namespace)
        deployments, unreadable = [], {}
        for body in self._list(names.MACHINE_DEPLOYMENT, self.namespace, labels=names.OFFERING):
            if at(body, "spec.clusterName") != self.cluster_name or is_deleted(body):
                continue
            try:
                if _opts_in(body):
                    deployments.append(references.deployment(body))
            except InvalidInput as error:
                unreadable[name_of(body)] = error
        return Reading(cluster, references.control_plane(cluster), deployments, unreadable, self.machines())

    def _list(self, kind: Kind, namespace: str | None, **selectors: str) -> list[Body]:
        try:
            return self.client.list(kind, namespace, **selectors)
        except NotFound:
            self._require_cluster_api()
            raise

    def _require_cluster_api(self) -> None:
        if not self.client.serves(names.MACHINE):
            raise InvalidInput(
                cause=f"the management cluster does not serve {names.MACHINE.api_version}",
                fix="it takes Cluster API 1.11 or later; if that runs in another cluster, "
                "add --provider-option kubeconfig=FILE",
            )

    def _locate(self) -> tuple[str, str]:
        """The name and namespace of our Cluster. What was not given is found, if only one Cluster fits."""
        if self._found:
            return self._found
        name, namespace = self._asked
        try:
            listed = self._list(names.CLUSTER, namespace or None)
        except Forbidden as error:
            fix = "name the Cluster with --cluster-name and --provider-option namespace=NAME"
            raise InvalidInput(cause=str(error), fix=fix) from None
        known = [(name_of(each), each["metadata"]["namespace"]) for each in listed]
        fitting = [each for each in known if name in ("", each[0])]
        if len(fitting) != 1:
            shown = ", ".join(f"{each[1]}/{each[0]}" for each in (fitting or known)[:10]) or "none"
            named = f" named {name}" if name else ""
            raise InvalidInput(
                cause=f"{len(fitting) or 'no'} Clusters{named} were found (there are: {shown})",
                fix="name one with --cluster-name and --provider-option namespace=NAME",
            )
        self._found = fitting[0]
        return self._found


def _opts_in(deployment: Body) -> bool:
    value = labels_of(deployment)[names.OFFERING]
    if value not in ("true", "false"):
        cause = f"{value!r} is neither true nor false"
        raise InvalidInput(field=f"label {names.OFFERING}", cause=cause, fix='set it to "true"')
    return value == "true"


class _References:
    """Follows references, which name a group and a kind but no version. It asks for nothing twice."""

    def __init__(self, client: Client, namespace: str) -> None:
        self._client, self._namespace = client, namespace
        self._versions: dict[str, list[str]] = {}
        self._served: dict[str, dict[str, Kind]] = {}
        self._templates: dict[Kind, dict[str, Body]] = {}
        self._failed: dict[tuple[str, str], InvalidInput] = {}  # by group and kind

    def deployment(self, body: Body) -> Deployment:
        bootstrap = "spec.template.spec.bootstrap.configRef"
        return Deployment(
            body,
            self._template(body, "spec.template.spec.infrastructureRef"),
            self._template(body, bootstrap) if at(body, bootstrap) else None,
        )

    def control_plane(self, cluster: Body) -> Body | None:
        if not (ref := at(cluster, "spec.controlPlaneRef")):
            return None
        try:
            (kind,) = self._kinds(ref["apiGroup"], ref["kind"])
            return self._client.get(kind, ref["name"], self._namespace)
        except Forbidden as error:
            raise ProvisorError(f"the preflight checks need the control plane: {error}; {RIGHTS}") from None

    def _template(self, deployment: Body, field: str) -> Template:
        ref = at(deployment, field) or {}
        group, named, name = (ref.get(key, "") for key in ("apiGroup", "kind", "name"))
        if failed := self._failed.get((group, named)):
            raise failed.within(field=field)
        try:
            if not (group and named.endswith("Template")):
                raise InvalidInput(
                    cause="it names no template", fix="give a template's apiGroup, kind and name"
                )
            kind, makes = self._kinds(group, named, named.removesuffix("Template"))
            if kind not in self._templates:
                self._templates[kind] = {name_of(e): e for e in self._client.list(kind, self._namespace)}
        except Forbidden as error:
            raise InvalidInput(field=field, cause=str(error), fix=RIGHTS) from None
        except (NotFound, Unknown) as error:
            if not error.status:
                raise  # The API server did not answer, which says nothing about this kind.
            # As when its provider is down, and with it the webhook that converts its objects.
            failed = self._failed[group, named] = InvalidInput(
                cause=str(error), fix=f"check the provider of {named}"
            )
            raise failed.within(field=field) from None
        except InvalidInput as error:
            raise error.within(field=field) from None
        if name not in self._templates[kind]:
            raise InvalidInput(
                field=field, cause=f"there is no {named} {name}", fix="create it, or correct the name"
            )
        return Template(self._templates[kind][name], makes)

    def _kinds(self, group: str, *wanted: str) -> list[Kind]:
        """In the best version that has them all. Discovery needs no right, as reading their CRDs would."""
        if group not in self._versions:
            try:
                listed = msgspec.json.decode(self._client.read(f"/apis/{group}"))["versions"]
            except NotFound:
                listed = []
            self._versions[group] = [each["groupVersion"] for each in listed]
        for version in self._versions[group]:
            if version not in self._served:
                self._served[version] = {each.kind: each for each in self._client.served(version)}
            if all(each in self._served[version] for each in wanted):
                return [self._served[version][each] for each in wanted]
        raise InvalidInput(
            cause=f"the management cluster does not serve {' and '.join(wanted)} in {group}",
            fix="install that provider, or correct the reference",
        )
