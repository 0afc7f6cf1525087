import pytest

from provisor.api.cel import evaluate
from provisor.cloud.ec2.shapes import GIB, LABEL, MIB, attach_limits, read_shape, size
from provisor.model.catalog import InstanceType
from provisor.model.resources import Resources
from provisor.model.template import Kubelet, Template, Threshold, as_launched
from provisor.model.values import FrozenMap


def described(name):
    from moto.ec2.models.instance_types import INSTANCE_TYPES

    return INSTANCE_TYPES[name]


def shape(name):
    return read_shape(described(name))


@pytest.mark.parametrize(
    ("name", "pods", "cpu", "mib"),
    [
        ("t3.medium", 17, 1930, 3246),
        ("m5.large", 29, 1930, 6903),
        ("m6g.large", 29, 1930, 6844),
        ("g5.12xlarge", 737, 47810, 173400),
        ("p5.48xlarge", 100, 191450, 1938410),
    ],
)
def test_allocatable_follows_ekss_rules(name, pods, cpu, mib):
    _, allocatable = size(shape(name), Kubelet(), 20 * GIB)
    found = [allocatable[each] for each in ("pods", "cpu", "memory", "ephemeral-storage")]
    assert found == [pods, cpu, mib * MIB, 17 * GIB]


@pytest.mark.parametrize(
    ("kubelet", "pods", "cpu", "mib"),
    [
        (Kubelet(max_pods=110), 110, 1930, 7577 - 255 - 1210 - 100),
        (Kubelet(pods_per_core=4), 8, 1930, 6903),
        (Kubelet(kube_reserved=Resources({"cpu": 10})), 29, 1990, 6903),
        (Kubelet(system_reserved=Resources({"cpu": 100, "memory": 3 * MIB})), 29, 1830, 6900),
        (Kubelet(eviction_hard=FrozenMap({"memory.available": Threshold(GIB)})), 29, 1930, 5979),
    ],
)
def test_kubelet_settings_count_once(kubelet, pods, cpu, mib):
    kind = InstanceType("m5.large", *size(shape("m5.large"), kubelet, 20 * GIB))
    assert [kind.allocatable[each] for each in ("pods", "cpu", "memory")] == [pods, cpu, mib * MIB]
    assert as_launched(kind, Template(kubelet=kubelet)) == kind


@pytest.mark.parametrize(
    ("name", "variant", "devices"),
    [
        ("m5.large", "standard", {}),
        ("g5.12xlarge", "nvidia", {"nvidia.com/gpu": 4}),
        ("g6f.large", "nvidia", {"nvidia.com/gpu": 1}),
        ("inf2.24xlarge", "neuron", {"aws.amazon.com/neuron": 6, "aws.amazon.com/neuroncore": 12}),
    ],
)
def test_devices_are_resources_and_choose_the_image(name, variant, devices):
    assert (shape(name).variant, shape(name).devices) == (variant, devices)


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        (
            "g4dn.8xlarge",
            {"category": "g", "generation": "4", "family": "g4dn", "size": "8xlarge", "cpu": "32"},
        ),
        (
            "g4dn.8xlarge",
            {"memory": "131072", "local-nvme": "900", "ebs-bandwidth": "9500", "hypervisor": "nitro"},
        ),
        (
            "g4dn.8xlarge",
            {"gpu-name": "t4", "gpu-manufacturer": "nvidia", "gpu-count": "1", "gpu-memory": "16384"},
        ),
        ("c7i-flex.large", {"category": "c", "generation": "7", "capability-flex": "true"}),
        ("u-6tb1.56xlarge", {"category": "u", "generation": "1", "cpu-manufacturer": "intel"}),
        ("inf2.xlarge", {"accelerator-name": "inferentia2", "accelerator-manufacturer": "aws"}),
    ],
)
def test_labels_are_those_that_manifests_for_karpenter_select_on(name, labels):
    assert {key: shape(name).labels[LABEL + key] for key in labels} == labels


def test_a_gpu_is_named_by_its_maker():
    radeon = {"GpuInfo": {"Gpus": [{"Name": "Radeon Pro V520", "Manufacturer": "AMD", "Count": 2}]}}
    found = read_shape(described("m5.large") | radeon)
    assert (found.variant, found.devices) == ("standard", {"amd.com/gpu": 2})
    assert found.labels[f"{LABEL}gpu-name"] == "radeon-pro-v520"


def test_a_mac_is_no_shape_and_the_root_disk_takes_an_attachment():
    assert shape("mac2.metal") is None
    assert attach_limits(shape("m7i.large")) == {"ebs.csi.aws.com": 31}


@pytest.mark.parametrize(
    ("name", "count", "product", "large"),
    [("g4dn.xlarge", 1, "Tesla T4", False), ("p4d.24xlarge", 8, "NVIDIA A100-SXM4-40GB", True)],
)
def test_nvidias_cards_have_slices_that_selectors_can_read(name, count, product, large):
    (cards,) = shape(name).slices
    own = "['gpu.nvidia.com']"
    assert cards.count == count and shape("m5.large").slices == ()
    assert evaluate(f"device.attributes{own}.productName == '{product}'", cards) is True
    assert evaluate(f"device.capacity{own}.memory.isGreaterThan(quantity('30Gi'))", cards) is large
    assert evaluate(f"device.attributes{own}.cudaComputeCapability.major() >= 8", cards) is large
