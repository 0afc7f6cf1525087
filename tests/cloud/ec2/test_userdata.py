import email
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from provisor.cloud.ec2.site import Cluster
from provisor.cloud.ec2.userdata import user_data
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


def booted(own="", kubelet=DEFAULT_KUBELET, labels=None, taints=()):
    """The user's parts, and the spec of our NodeConfig."""
    *theirs, (kind, ours) = parts_of(user_data(CLUSTER_DETAILS, own, kubelet, labels or {}, taints))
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
def test_what_is_no_label_never_reaches_the_kubelets_flags(value):
    with pytest.raises(InvalidInput, match="is not a label"):
        booted(labels={"team": value})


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
