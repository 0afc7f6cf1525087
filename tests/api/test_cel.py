"""CEL selectors. The answers in `SCHEDULER` are those that kube-scheduler 1.34 gave for this device."""

import re

import pytest

from provisor.api.cel import evaluate
from provisor.api.devices import described

ATTRIBUTES = {
    "type": ("string", "gpu"),
    "productName": ("string", "NVIDIA A100-SXM4-40GB"),
    "index": ("int", 2),
    "cc": ("version", "8.0.0"),
    "resource.kubernetes.io/pcieRoot": ("string", "pci0000:00"),
    "healthy": ("bool", True),
}
DEVICE = described("gpu.example.com", 1, ATTRIBUTES, {"memory": "40Gi"})
SCHEDULER = {
    "K.memory.compareTo(quantity('40Gi')) >= 0": True,
    "K.memory.isGreaterThan(quantity('40G'))": True,
    "K.memory == quantity('40960Mi')": True,
    "A.cc.isGreaterThan(semver('7.5.0'))": True,
    "A.cc.major() == 8": True,
    "A.productName.lowerAscii().matches('^.*a100.*$')": True,
    "A.profile == 'x' || A.type == 'gpu'": True,
    "A.?profile.orValue('') == ''": True,
    "cel.bind(g, A, g.index < 4)": True,
    "K.memory.isGreaterThan(quantity('40Gi'))": False,
    "A.cc.compareTo(semver('10.0.0')) >= 0": False,
    "has(A.profile)": False,
    "A.profile == 'x' && A.type == 'mig'": False,
    "A.index == '2'": False,
    "has(device.attributes['other.example.com'].x)": False,
    "A.profile == 'x'": "reads profile",
    "A.cc.isGreaterThan(semver('7.5'))": "is not a version",
    "K.memory >= quantity('1Gi')": "does not compile",
}
FURTHER = {
    "device.attributes['resource.kubernetes.io'].pcieRoot == 'pci0000:00' && A.healthy": True,
    "K.memory.sub(quantity('39Gi')).add(1).asInteger() == 1073741825": True,
    "semver('8.0.0-rc.2').isLessThan(semver('8.0.0-rc.10')) && semver('8.0.0-rc.10').isLessThan(A.cc)": True,
    "A.cc == semver('v8', true) && isQuantity('1Gi') && !isSemver('8')": True,
    "K.memory.isGreaterThan(A.cc)": "is not a quantity",
    "A.type": "neither true nor false",
    "[0,1,2,3,4,5,6,7,8,9].all(x, " * 5 + "true" + ")" * 5: "too costly",
    "cel.bind(s, 'ab', " + "cel.bind(s, s + s, " * 12 + "s == ''" + ")" * 13: "too costly",
    "['ab'].all(s, " + "[s + s + s + s + s + s + s + s].all(s, " * 6 + "s == ''" + ")" * 7: "too costly",
    "cel.bind(s, [1], " + "cel.bind(s, [s, s, s, s, s, s, s, s], " * 6 + "s == s" + ")" * 7: "too costly",
    " && ".join(["['a100', 'h100'].exists(m, A.productName.lowerAscii().contains(m))"] * 20): True,
    "cel.bind(g, A, cel.bind(m, K.memory, " + "g.index < 4 && m.sign() > 0 && " * 12 + "true))": True,
    "A.?healthy": "neither true nor false",
    "true || " * 2000 + "true": "too costly",
}


@pytest.mark.parametrize(
    ("expression", "answer"), (SCHEDULER | FURTHER).items(), ids=lambda each: str(each)[:40]
)
def test_a_selector_gives_its_answer(expression, answer):
    expression = re.sub(r"\bA(?=[.,])", "device.attributes['gpu.example.com']", expression)
    found = evaluate(re.sub(r"\bK(?=\.)", "device.capacity['gpu.example.com']", expression), DEVICE)
    assert found is answer if isinstance(answer, bool) else answer in found
