"""Seeded small clusters as manifests, so that the readers are on trial along with the solver."""

from random import Random

from provisor.model.keys import API_VERSION, CAPACITY_TYPE, HOSTNAME, OS, ZONE
from tests import claims
from tests.solver.generator import APPS, NODE_RULES, OLD_ZONE, Dice

DRIVER, HUGE, DISK, CARD = "disk.example.com", "hugepages-2Mi", "ephemeral-storage", "example.com/card"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
FEATURES = frozenset(
    {"affinity", "daemons", "limits", "ports", "preferences", "requests", "selectors", "spread", "taints"}
    | {"volumes"}
)


def manifest(kind, name, api="v1", namespace=None, labels=None, **body):
    metadata = {"name": name, "namespace": namespace, "labels": labels}
    return {"apiVersion": api, "kind": kind, "metadata": _present(metadata), **body}


def _present(fields):
    return {name: value for name, value in fields.items() if value}


def _storage_class(name, *zones):
    allowed = [{"matchLabelExpressions": [{"key": ZONE, "values": [zone]}]} for zone in zones]
    fields = {
        "provisioner": DRIVER,
        "volumeBindingMode": "WaitForFirstConsumer",
        "allowedTopologies": allowed,
    }
    return manifest("StorageClass", name, "storage.k8s.io/v1", **fields)


# What every case shares.
BACKGROUND = [
    manifest("Namespace", "shop", labels={"team": "x"}),
    manifest("Namespace", "lab", labels={"team": "y"}),
    manifest("Namespace", "agents"),
    manifest(
        "LimitRange",
        "defaults",
        namespace="agents",
        spec={"limits": [{"type": "Container", "defaultRequest": {"cpu": "400m", "memory": "256Mi"}}]},
    ),
    manifest(
        "RuntimeClass", "boxed", "node.k8s.io/v1", handler="boxed", overhead={"podFixed": {"cpu": "250m"}}
    ),
    _storage_class("anywhere"),
    _storage_class("zonal", "b", "c"),
    claims.device_class(),
]
_RING_X = f"device.attributes['{claims.DRIVER}'].ring == 'x'"
_TEMPLATES = {
    "one": ([claims.devices()], None),
    "two": ([claims.devices(2)], None),
    "all": ([claims.devices("All")], None),
    "large": ([claims.devices(1, claims.LARGE)], None),
    "all-large": ([claims.devices("All", claims.LARGE)], None),
    "ring-x": ([claims.devices(1, _RING_X)], None),
    "pair": ([claims.devices(2)], "ring"),
    "either": ([[claims.devices(1, claims.LARGE), claims.devices(2)]], None),
    "both": ([claims.devices(), claims.devices(1, claims.LARGE)], "ring"),
}
BACKGROUND += [
    claims.template(name, *requests, match=match, namespace=namespace)
    for name, (requests, match) in _TEMPLATES.items()
    for namespace in ("shop", "lab")
]


def resource_slices(name, slices):
    """What a node publishes, given a Catalog's `slices`."""
    listed = [
        {key: each[key] for key in ("attributes", "capacity")}
        for each in slices
        for _ in range(each["count"])
    ]
    return [claims.resource_slice(name, *listed)] if listed else []


def node(name, labels, room, taints=(), cordoned=False, attachments=None):
    """A Node, after the CSINode that holds its attach limit."""
    taints = [*taints, *[{"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}] * cordoned]
    drivers = [{"name": DRIVER, "nodeID": name, "allocatable": attachments and {"count": attachments}}]
    status = {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]}
    return [
        manifest("CSINode", name, "storage.k8s.io/v1", spec={"drivers": drivers}),
        manifest(
            "Node", name, labels=labels, spec={"taints": taints, "unschedulable": cordoned}, status=status
        ),
    ]


class Case:
    """All names start with `prefix`, so that nothing left by one case is taken for part of the next."""

    def __init__(self, seed, prefix, claims_share=0.0):
        self.dice = dice = Dice(seed, FEATURES)
        self.prefix = prefix
        self.disks, self.claims = [], []
        self.hosts = [f"{prefix}-node-{n}" for n in range(dice.randint(1, 4))]
        self.nodes = [each for name in self.hosts for each in self._node(name)]
        self.daemon_sets = [self._daemon_set(n) for n in range(2) if dice.uses("daemons", 0.6)]
        self.bound = [self._bound(host, n) for host in self.hosts for n in range(dice.randint(0, 2))]
        self.terminating = [pod for pod in self.bound if dice.random() < 0.15]
        self.finished = [pod for pod in self.bound if pod not in self.terminating and dice.random() < 0.1]
        # A claim that is deleted while a pod uses it stays, and stays attached.
        users = {pod["metadata"]["name"] for pod in self.bound if pod not in self.finished + self.terminating}
        self.deleted_claims = [
            c for c in self.claims if c["metadata"]["name"] in users and dice.random() < 0.2
        ]
        workloads = [
            self._replicas(f"{prefix}-w{n}", dice.choice([2, 2, 3, 5])) for n in range(dice.randint(2, 5))
        ]
        self.pending = [pod for workload in workloads for pod in workload[1:]]
        self.spares = [
            workload[0] for workload in workloads
        ]  # kept out of the plan, to probe with afterwards
        self.shop = [
            self._catalog(),
            *(self._provisioner(f"{prefix}-p{n}") for n in range(dice.choice([1, 1, 2]))),
        ]
        self.slices, self.device_claims, self.slices_of = [], [], {}
        # With dice of their own, so that the rest of a case stays what its seed has always given.
        if (devices := Random(f"claims {seed}")).random() < claims_share:
            self._add_claims(devices, workloads)

    def _add_claims(self, dice, workloads):
        def slices():
            sorts = [
                (dice.choice([24, 80]), dice.choice("xy")) for _ in range(dice.choice([0, 1, 1, 2, 3, 4]))
            ]
            return [claims.cards(dice.choice([1, 1, 2]), gib, ring=ring) for gib, ring in sorts]

        self.slices = [each for host in self.hosts for each in resource_slices(host, slices())]
        for kind in self.shop[0]["instanceTypes"]:
            kind["slices"] = self.slices_of[kind["name"]] = slices()
        for pods in (each for each in workloads if dice.random() < 0.8):
            name, (first, *_) = dice.choice(sorted(_TEMPLATES)), pods
            asked = claims.own(name)
            if dice.random() < 0.2:
                (requests, match), meta = _TEMPLATES[name], first["metadata"]
                self.device_claims.append(
                    claims.claim(meta["name"], *requests, match=match, namespace=meta["namespace"])
                )
                asked = claims.shared(meta["name"])
            # Nothing makes volumes here, and a pod that waits for one is never given its devices for good.
            for pod in pods:
                pod["spec"] |= {"resourceClaims": asked, "volumes": []}

    def _room(self):
        cpu, dice = self.dice.choice([2, 4, 4, 8]), self.dice
        extras = {HUGE: "512Mi", DISK: "20Gi", CARD: "2"}
        room = {
            "cpu": str(cpu),
            "memory": f"{cpu * dice.choice([1, 2, 4])}Gi",
            "pods": dice.choice(["5", "110"]),
        }
        return room | {name: amount for name, amount in extras.items() if dice.random() < 0.7}

    def _taints(self):
        effect = self.dice.choice(["NoSchedule", "NoExecute", "PreferNoSchedule"])
        return [{"key": "dedicated", "value": "x", "effect": effect}] * self.dice.uses("taints", 0.4)

    def _node(self, name):
        dice, zone = self.dice, self.dice.choice("aabc")
        optional = {OLD_ZONE: zone, "rack": dice.choice("12"), "generation": "4", CAPACITY_TYPE: "on-demand"}
        labels = {HOSTNAME: name, OS: "linux"} | ({ZONE: zone} if dice.random() < 0.95 else {})
        labels |= {key: value for key, value in optional.items() if dice.random() < 0.6}
        return node(name, labels, self._room(), self._taints(), dice.uses("taints", 0.15), dice.randint(1, 3))

    def _catalog(self):
        dice, kinds = self.dice, []
        for index in range(dice.randint(2, 4)):
            room = self._room()
            offerings = [
                {
                    "zone": zone,
                    "capacityType": market,
                    "price": round(int(room["cpu"]) * dice.uniform(1, 1.3), 2),
                }
                for market in ["on-demand", "spot"][: dice.choice([1, 1, 2])]
                for zone in dice.choice(["abc", "abc", "abc", "ab", "c"])
            ]
            labels = dice.choice([{}, {"generation": "3"}, {"generation": "6"}])
            limits = {DRIVER: dice.randint(1, 3)}
            kinds.append(
                {
                    "name": f"t{index}",
                    "capacity": room,
                    "labels": labels,
                    "offerings": offerings,
                    "attachLimits": limits,
                }
            )
        return manifest("Catalog", "random", API_VERSION, instanceTypes=kinds)

    def _provisioner(self, name):
        dice = self.dice
        rules = [_expression(*dice.choice(NODE_RULES[:4]))] * dice.uses("selectors")
        racks = dice.choice([None, "label", "choice"])
        spec = {
            "requirements": rules + [_expression("rack", "In", "1", "2")] * (racks == "choice"),
            "labels": {"rack": dice.choice("13")} if racks == "label" else {},
            "taints": self._taints(),
            "limits": {"nodes": str(dice.randint(0, 2))} if dice.uses("limits", 0.6) else {},
        }
        return manifest("Provisioner", name, API_VERSION, spec=_present(spec))

    def _daemon_set(self, index):
        dice, name = self.dice, f"{self.prefix}-d{index}"
        sized = dice.choice([{}, {"limits": {"cpu": "500m"}}, {"requests": {"cpu": "100m"}}])
        ports = [self._port()] * (index == 0 and dice.uses("ports", 0.3))
        rule = {"matchExpressions": [_expression(*dice.choice(NODE_RULES[:-1]))]}
        spec = {
            "containers": [{"name": "main", "image": "app", "resources": sized, "ports": ports}],
            "nodeSelector": {OS: "linux"},
            "tolerations": dice.choice([[], [{"operator": "Exists"}]]),
            "affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [rule]}}}
            if dice.uses("selectors")
            else {},
        }
        template = {
            "metadata": {"labels": {"daemon": name, "app": dice.choice(["cache", "agent"])}},
            "spec": spec,
        }
        selector = {"matchLabels": {"daemon": name}}
        return manifest(
            "DaemonSet", name, "apps/v1", "agents", spec={"selector": selector, "template": template}
        )

    def _bound(self, host, index):
        (pod,) = self._replicas(f"{host}-old{index}", 1, running=True)
        # Or a NoExecute taint would evict it while the case runs.
        pod["spec"] |= {"nodeName": host, "tolerations": [{"operator": "Exists"}], "schedulingGates": []}
        return pod

    def _replicas(self, name, count, running=False):
        dice = self.dice
        namespace = dice.choice(["shop"] * 4 + ["lab"])
        labels = {"app": dice.choice(APPS), "version": dice.choice("112")}
        spec = {
            **self._containers(),
            "schedulingGates": [{"name": "example.com/test"}],
            "nodeSelector": {ZONE: dice.choice("abc")} if dice.uses("selectors", 0.15) else {},
            "tolerations": [self._toleration()] * dice.uses("taints", 0.6),
            "topologySpreadConstraints": self._spreads(labels["app"]),
            "affinity": self._affinity(labels["app"]),
        }
        storage = dice.choice(["bound", "shared"] + ["unbound", "ephemeral"] * (not running))
        stateful = dice.uses("volumes", 0.6)
        return [
            manifest(
                "Pod",
                f"{name}-{n}",
                namespace=namespace,
                labels=labels,
                spec=spec
                | {"volumes": [self._volume(storage, f"{name}-{n}", namespace)] if stateful else []},
            )
            for n in range(count)
        ]

    def _containers(self):
        dice = self.dice

        def container(name, cpus, **fields):
            requests = {"cpu": dice.choice(cpus), "memory": dice.choice(["0", "512Mi", "1Gi", "1.5G", "3Gi"])}
            ports = [self._port()] * dice.uses("ports", 0.3)
            return {
                "name": name,
                "image": "app",
                "resources": {"requests": requests},
                "ports": ports,
                **fields,
            }

        main = container("main", ["100m", "250m", "0.5", "1", "1", "1500m"])
        spec = {"containers": [main]}
        match dice.choice(["extra", "init", "pod", "overhead"]) if dice.uses("requests", 0.7) else None:
            case "extra":
                main["resources"]["limits"] = dict(
                    [dice.choice([(HUGE, "256Mi"), (DISK, "8Gi"), (CARD, "1")])]
                )
            case "init":
                sidecar = container("sidecar", ["250m", "500m"], restartPolicy="Always")
                setup = container("setup", ["500m", "1500m"])
                if main["ports"]:
                    sidecar["ports"] = []
                spec["initContainers"] = dice.sample([sidecar, setup], dice.choice([1, 2, 2]))
            case "pod":
                spec["resources"] = {"requests": {"cpu": dice.choice(["1500m", "2"])}}
            case "overhead":
                spec["runtimeClassName"] = "boxed"
        return spec

    def _port(self):
        dice = self.dice
        port, address = dice.choice([80, 80, 443]), dice.choice(["", "", "0.0.0.0", "10.0.0.1", "10.0.0.2"])
        protocol = dice.choice(["TCP", "TCP", "UDP"])
        return {"containerPort": port, "hostPort": port, "protocol": protocol, "hostIP": address}

    def _toleration(self):
        return self.dice.choice(
            [
                {"key": "dedicated", "operator": "Exists"},
                {"key": "dedicated", "value": "x", "effect": "NoSchedule"},
                {"key": "dedicated", "value": "y"},
                {"operator": "Exists"},
            ]
        )

    def _node_term(self, dice):
        host = self.hosts[0]
        if dice.random() < 0.15:
            return {"matchFields": [_expression("metadata.name", dice.choice(["In", "NotIn"]), host)]}
        rules = dice.sample([*NODE_RULES[:-1], (HOSTNAME, "NotIn", host)], dice.choice([1, 1, 2]))
        return {"matchExpressions": [_expression(*rule) for rule in rules]}

    def _topology(self, app):
        dice = self.dice
        own, other = ({"matchLabels": {"app": name}} for name in (app, dice.choice(APPS)))
        most = {"matchExpressions": [_expression("app", "NotIn", "db")]}
        selector = dice.choices([own, other, most, {}, None], [10, 6, 1, 1, 1])[0]
        key = dice.choices([ZONE, HOSTNAME, "rack", CAPACITY_TYPE, OLD_ZONE], [8, 6, 1, 1, 1])[0]
        versioned = {"matchLabelKeys": ["version"]} if selector is not None and dice.random() < 0.2 else {}
        return {"topologyKey": key, "labelSelector": selector, **versioned}

    def _spreads(self, app):
        def one(dice):
            hard = not dice.uses("preferences")
            return self._topology(app) | {
                "maxSkew": dice.choice([1, 1, 2]),
                "whenUnsatisfiable": "DoNotSchedule" if hard else "ScheduleAnyway",
                "minDomains": dice.choice([None, None, None, 2, 4]) if hard else None,
                "nodeAffinityPolicy": dice.choice([None, None, "Honor", "Ignore"]),
                "nodeTaintsPolicy": dice.choice([None, None, "Honor", "Ignore"]),
            }

        return list({each["topologyKey"]: each for each in self.dice.some("spread", one, 0.7)}.values())

    def _affinity(self, app):
        dice = self.dice

        def term(_):
            reach = [{"namespaces": ["lab"]}, {"namespaceSelector": {"matchLabels": {"team": "x"}}}]
            found = self._topology(app) | dice.choice([{}] * 5 + [*reach, {"namespaceSelector": {}}])
            if "matchLabelKeys" in found and dice.random() < 0.5:
                found["mismatchLabelKeys"] = found.pop("matchLabelKeys")
            return found

        def among_pods():
            soft = dice.some("preferences", lambda _: {"weight": 10, "podAffinityTerm": term(dice)})
            return _present({REQUIRED: dice.some("affinity", term, 0.3), PREFERRED: soft})

        terms = dice.some("selectors", self._node_term, 0.4)
        soft = dice.some("preferences", lambda _: {"weight": 5, "preference": self._node_term(dice)})
        nodes = _present({REQUIRED: terms and {"nodeSelectorTerms": terms}, PREFERRED: soft})
        return _present({"nodeAffinity": nodes, "podAffinity": among_pods(), "podAntiAffinity": among_pods()})

    def _volume(self, storage, name, namespace):
        dice = self.dice
        size = {"storage": "1Gi"}
        claim = {"accessModes": ["ReadWriteMany"], "resources": {"requests": size}}
        late = claim | {"storageClassName": dice.choice(["anywhere", "zonal"])}
        if storage == "ephemeral":
            return {"name": "data", "ephemeral": {"volumeClaimTemplate": {"spec": late}}}
        if storage == "shared":
            name = f"{self.prefix}-{namespace}"
        if storage == "unbound":
            self.claims.append(manifest("PersistentVolumeClaim", name, namespace=namespace, spec=late))
        elif not any(each["metadata"]["name"] == name for each in self.claims):
            self._bind(name, namespace, claim, size)
        return {"name": "data", "persistentVolumeClaim": {"claimName": name}}

    def _bind(self, name, namespace, claim, size):
        dice = self.dice
        places = dice.choice([[], [(ZONE, "a")], [(ZONE, "b"), (ZONE, "c")], [(HOSTNAME, self.hosts[0])]])
        terms = [{"matchExpressions": [_expression(key, "In", value)]} for key, value in places]
        volume = {
            "capacity": size,
            "accessModes": claim["accessModes"],
            "csi": {"driver": DRIVER, "volumeHandle": name},
            "claimRef": {"namespace": namespace, "name": name},
            "nodeAffinity": {"required": {"nodeSelectorTerms": terms}} if terms else None,
        }
        labels = {ZONE: dice.choice(["a", "a__b"])} if not terms and dice.random() < 0.3 else {}
        claim = claim | {"volumeName": name, "storageClassName": ""}
        self.disks.append(manifest("PersistentVolume", name, labels=labels, spec=volume))
        self.claims.append(manifest("PersistentVolumeClaim", name, namespace=namespace, spec=claim))


def _expression(key, operator, *values):
    return {"key": key, "operator": operator, "values": list(values)}
