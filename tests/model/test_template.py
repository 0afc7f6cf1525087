"""The node that a catalog's type becomes under a Provisioner."""

from provisor.model import keys
from provisor.model.catalog import Bins
from provisor.model.template import Device, Kubelet, Template, Threshold, as_launched, node_labels
from provisor.model.values import FrozenMap
from tests.builders import GPU, M, instance_type, resources


def test_kubelet_settings_cap_what_is_allocatable():
    kubelet = Kubelet(
        max_pods=50,
        pods_per_core=10,
        kube_reserved=resources(cpu=0.5, gib=1),
        eviction_hard=FrozenMap({"memory.available": Threshold(percent=25)}),
    )
    assert as_launched(M, Template(kubelet=kubelet)).allocatable == resources(cpu=3.5, gib=5, pods=40)


def test_reservations_that_the_provider_has_taken_off_are_not_taken_twice():
    kind = instance_type("m", 4, 8, 2, allocatable=resources(cpu=3.5, gib=8, pods=110))
    template = Template(kubelet=Kubelet(kube_reserved=resources(cpu=0.5)))
    assert as_launched(kind, template).allocatable == kind.allocatable


def test_a_device_is_advertised_only_by_types_that_have_its_source():
    template = Template(devices=(Device("nvidia.com/gpu.shared", GPU, 4, Bins(4)),))
    sliced = as_launched(instance_type("g", 8, 32, 9, gpu=2), template)
    assert (sliced.allocatable["nvidia.com/gpu.shared"], sliced.allocatable[GPU]) == (8, 0)
    assert as_launched(M, template) == M


def test_a_node_carries_the_deprecated_labels_too():
    labels = node_labels("default", {}, M, M.offerings[1])
    assert labels[keys.ZONE] == labels["failure-domain.beta.kubernetes.io/zone"] == "b"
