import email
import json
import shlex
import tomllib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from provisor.cloud.ec2.families import FAMILIES, Boot, Cluster
from provisor.model.errors import InvalidInput
from provisor.model.labels import Taint
from provisor.model.resources import Resources
from provisor.model.template import Kubelet, Threshold
from provisor.model.values import FrozenMap

CLUSTER_DETAILS = Cluster("prod", "1.34", "https://api.example", "Q0E=", "10.100.0.0/16", "vpc-1", "sg-1")
DEFAULT_KUBELET = Kubelet()
SCRIPT, NODE_CONFIG = "text/x-shellscript", "application/node.eks.aws"
MIME = """MIME-Version: 1.0
Content-Type: multipart/mixed; boundary="//"

--//
Content-Type: text/cloud-config

packages: [jq]
--//
Content-Type: text/x-shellscript; charset="utf-8"

#!/bin/sh
echo é
--//--
"""


def parts_of(text):
    return [
        (e.get_content_type(), e.get_payload(decode=True).decode())
        for e in email.message_from_string(text).get_payload()
    ]


def user_data(family, own="", kubelet=DEFAULT_KUBELET, labels=None, taints=(), raid=False):
    FAMILIES[family].read(own)
    return FAMILIES[family].user_data(Boot(CLUSTER_DETAILS, own, kubelet, labels or {}, taints, raid))


def booted(own="", kubelet=DEFAULT_KUBELET, labels=None, taints=()):
    """The user's parts, and the spec of our NodeConfig."""
    *theirs, (kind, ours) = parts_of(user_data("AL2023", own, kubelet, labels, taints))
    assert kind == NODE_CONFIG
    return theirs, json.loads(ours)["spec"]


def test_the_node_config_names_the_cluster_and_carries_the_kubelets_settings():
    eviction = FrozenMap({"memory.available": Threshold(2**20), "nodefs.available": Threshold(percent=7.5)})
    kubelet = Kubelet(110, 8, Resources({"cpu": 200}), Resources({"memory": 2**30}), eviction, ("10.0.0.9",))
    _, spec = booted(kubelet=kubelet, taints=[Taint("gpu", "yes"), Taint("gpu", "again")])
    assert spec["cluster"] == {
        "name": "prod",
        "apiServerEndpoint": "https://api.example",
        "certificateAuthority": "Q0E=",
        "cidr": "10.100.0.0/16",
    }
    assert spec["kubelet"]["config"] == {
        "registerWithTaints": [{"key": "gpu", "value": "yes", "effect": "NoSchedule"}],
        "maxPods": 110,
        "podsPerCore": 8,
        "kubeReserved": {"cpu": "200m", "memory": "1465Mi"},
        "systemReserved": {"memory": "1Gi"},
        "evictionHard": {"memory.available": "1048576", "nodefs.available": "7.5%"},
        "clusterDNS": ["10.0.0.9"],
    }


def test_labels_that_a_kubelet_refuses_are_left_for_the_operator():
    kept = ["node.kubernetes.io/lifecycle", "notkubernetes.io/x", "team", "topology.kubernetes.io/zone"]
    refused = [
        "node-role.kubernetes.io/gpu",
        "kubernetes.io/role",
        "node-restriction.kubernetes.io/a",
        "x.k8s.io/y",
    ]
    _, spec = booted(labels=dict.fromkeys(kept + refused, "1"))
    assert spec["kubelet"]["flags"] == ["--node-labels=" + ",".join(f"{key}=1" for key in kept)]


@pytest.mark.parametrize("value", ["a b", "a,b=c", "a\nb", "$(id)"])
@pytest.mark.parametrize("family", ["AL2023", "AL2", "Bottlerocket"])
def test_what_is_no_label_never_reaches_the_kubelets_flags(family, value):
    with pytest.raises(InvalidInput, match="is not a label"):
        user_data(family, labels={"team": value})
    if family != "AL2023":
        with pytest.raises(InvalidInput, match="is not a taint"):
            user_data(family, taints=[Taint("team", value)])


@settings(max_examples=40)
@given(st.text("a -:#{}[]'\"\\$`\n\t\x00\x85\u2028é\U0001f600", max_size=80))
def test_users_text_stays_data(text):
    script = f"#!/bin/sh\n{text}\n--//--"
    theirs, spec = booted(script, taints=[Taint("key", text)])
    assert theirs == [(SCRIPT, script)]
    assert spec["kubelet"]["config"]["registerWithTaints"][0]["value"] == text


@pytest.mark.parametrize(
    ("own", "parts"),
    [
        (" \n", []),
        ("\ufeff#!/bin/sh\r\nhi\r\n", [(SCRIPT, "#!/bin/sh\nhi\n")]),
        ("#cloud-config\na: b", [("text/cloud-config", "#cloud-config\na: b")]),
        ("apiVersion: node.eks.aws/v1alpha1", [(NODE_CONFIG, "apiVersion: node.eks.aws/v1alpha1")]),
        (MIME, [("text/cloud-config", "packages: [jq]"), (SCRIPT, "#!/bin/sh\necho é")]),
    ],
)
def test_each_form_of_user_data_comes_before_ours(own, parts):
    assert booted(own)[0] == parts


@pytest.mark.parametrize(
    ("own", "message"),
    [
        ("echo hi", "begin a script with"),
        (MIME.replace('"//"', "other"), "well-formed MIME"),
        ("#!" + "x" * 16_000, "EC2 takes 16384"),
    ],
)
def test_user_data_that_could_not_work_is_refused(own, message):
    with pytest.raises(InvalidInput, match=f"spec.provider.userData: .*{message}"):
        booted(own)


def node_config(**spec):
    return json.dumps({"apiVersion": "node.eks.aws/v1alpha1", "kind": "NodeConfig", "spec": spec})


@pytest.mark.parametrize(
    ("flag", "field"),
    [
        ("--max-pods=17", "maxPods"),
        ("--v=2 --max_pods 17", "maxPods"),
        ("--register-with-taints=a=b:NoSchedule", "taints"),
    ],
)
def test_a_flag_that_would_beat_our_configuration_is_refused(flag, field):
    with pytest.raises(InvalidInput, match=f"would override.*remove it, and set spec.*{field}"):
        booted(node_config(kubelet={"flags": [flag]}))
    booted(node_config(kubelet={"flags": ["--node-labels=a=--max-pods"]}))


EVERYTHING = Kubelet(
    40,
    None,
    Resources({"cpu": 200}),
    Resources({"memory": 2**30}),
    FrozenMap({"nodefs.available": Threshold(percent=7.5)}),
    ("10.0.0.9",),
    FrozenMap({"memory.available": Threshold(percent=5)}),
    FrozenMap({"memory.available": 90.0}),
    0,
    70,
    0,
    False,
)
HARD = {"memory.available": "104857600", "nodefs.available": "7.5%", "nodefs.inodesFree": "5%"}
TAINTS = [Taint("gpu", "yes"), Taint("gpu", "", "NoExecute")]


def test_nodeadm_gets_the_remaining_kubelet_settings_and_the_instance_store():
    *_, (_, ours) = parts_of(user_data("AL2023", kubelet=EVERYTHING, raid=True))
    spec = json.loads(ours)["spec"]
    assert spec["instance"] == {"localStorage": {"strategy": "RAID0"}}
    assert (
        spec["kubelet"]["config"].items()
        >= {
            "evictionSoft": {"memory.available": "5%"},
            "evictionSoftGracePeriod": {"memory.available": "90s"},
            "evictionMaxPodGracePeriod": 0,
            "imageGCHighThresholdPercent": 70,
            "imageGCLowThresholdPercent": 0,
            "cpuCFSQuota": False,
        }.items()
    )


def test_bottlerocket_gets_our_settings_over_the_users():
    own = """\ufeff[settings.kubernetes]\r
cluster-name = "theirs"\r
kube-api-qps = 30\r
node-labels = {zone = "x", team = "theirs"}\r
[settings.host-containers.admin]\r
enabled = true\r
"""
    settings = tomllib.loads(user_data("Bottlerocket", own, EVERYTHING, {"team": "ml"}, TAINTS, True))[
        "settings"
    ]
    assert settings["host-containers"] == {"admin": {"enabled": True}}
    assert settings["kubernetes"] == {
        "cluster-name": "prod",
        "api-server": "https://api.example",
        "cluster-certificate": "Q0E=",
        "kube-api-qps": 30,
        "node-labels": {"zone": "x", "team": "ml"},
        "node-taints": {"gpu": [":NoExecute", "yes:NoSchedule"]},
        "max-pods": 40,
        "kube-reserved": {"cpu": "200m"},
        "system-reserved": {"memory": "1Gi"},
        "eviction-hard": HARD,
        "eviction-soft": {"memory.available": "5%"},
        "eviction-soft-grace-period": {"memory.available": "90s"},
        "eviction-max-pod-grace-period": 0,
        "image-gc-high-threshold-percent": 70,
        "image-gc-low-threshold-percent": 0,
        "cpu-cfs-quota-enforced": False,
        "cluster-dns-ip": ["10.0.0.9"],
    }
    (command,) = settings["bootstrap-commands"].values()
    assert command["essential"] and "/var/lib/kubelet" in command["commands"][1]


@settings(max_examples=60)
@given(st.text("a =.#[]{}'\"\\$\n\t\x00\x1b\x7f\x85\u2028é\U0001f600", max_size=40))
def test_users_text_stays_data_in_toml(text):
    quoted = json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")
    own = f"[settings]\nmotd = {quoted}\n[settings.kernel.sysctl]\n{quoted} = {quoted}\n"
    written = user_data("Bottlerocket", own)
    settings = tomllib.loads(written)["settings"]
    assert (settings["motd"], settings["kernel"]) == (text, {"sysctl": {text: text}})
    assert "\\e" not in written.replace("\\\\", ""), "Bottlerocket reads TOML 1.0"


@pytest.mark.parametrize(
    ("family", "own", "message"),
    [
        ("Bottlerocket", "#!/bin/bash\necho hi", "takes TOML, and this is not"),
        ("Bottlerocket", "max-pods = 4", "outside .settings."),
        ("Bottlerocket", "settings = 4", "settings is not a mapping"),
        ("Bottlerocket", "settings.kubernetes.max-pods = 'many'", "maxPods: "),
        ("Bottlerocket", "settings.kubernetes.node-labels = 4", "node-labels is not a mapping"),
        (
            "Bottlerocket",
            "settings.kubernetes.node-taints.gpu = ['a:NoSchedule']",
            "move them to spec.taints",
        ),
        ("AL2023", "[settings.kubernetes]", "set family: Bottlerocket"),
        ("AL2023", "apiVersion: node.eks.aws/v1alpha1\nspec: [", "is not YAML"),
        ("AL2", node_config(), "reads no NodeConfig"),
        ("Custom", " ", "give what joins the node"),
    ],
)
def test_user_data_that_does_not_suit_its_family_is_refused(family, own, message):
    with pytest.raises(InvalidInput, match=f"spec.provider.userData.*{message}"):
        user_data(family, own)


def test_al2_calls_its_bootstrap_script_after_the_users_parts():
    theirs, (kind, ours) = parts_of(
        user_data("AL2", "#!/bin/sh\nhi", EVERYTHING, {"team": "ml"}, TAINTS, True)
    )
    script, name, *rest = shlex.split(ours, comments=True)
    options = dict(zip(rest[::2], rest[1::2], strict=True))
    assert (theirs, kind, script, name) == (
        (SCRIPT, "#!/bin/sh\nhi"),
        SCRIPT,
        "/etc/eks/bootstrap.sh",
        "prod",
    )
    assert (
        options.items()
        >= {"--use-max-pods": "false", "--local-disks": "raid0", "--b64-cluster-ca": "Q0E="}.items()
    )
    assert options["--dns-cluster-ip"] == "10.100.0.10"
    assert set(options["--kubelet-extra-args"].split()) >= {
        "--node-labels=team=ml",
        "--register-with-taints=gpu=:NoExecute,gpu=yes:NoSchedule",
        "--max-pods=40",
        "--eviction-hard=memory.available<104857600,nodefs.available<7.5%%,nodefs.inodesFree<5%%",
        "--cpu-cfs-quota=false",
    }


def test_a_custom_family_gets_the_users_text_and_nothing_else():
    assert (
        user_data("Custom", "anything {at} $all\n", EVERYTHING, {"a": "b"}, TAINTS) == "anything {at} $all\n"
    )
