import json
import re
from pathlib import Path

import pytest
import yaml

from provisor.api.provisioners import read_provisioner
from provisor.cloud.ec2.provider import OPTIONS
from provisor.cloud.ec2.spec import Spec, read_spec
from provisor.model.errors import InvalidInput

LEAST = {"subnets": [{"id": "subnet-1"}], "instanceProfile": "nodes"}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"subnets": None}, "subnets: it is missing"),
        ({"instanceProfile": ""}, "instanceProfile: it is missing"),
        ({"subnet": []}, "subnet: there is no such field; did you mean subnets?"),
        ({"subnets": [{"tags": {}}]}, "subnets[0]: it must have exactly one of id, tags"),
        ({"subnets": [{"id": "*"}]}, "subnets[0].id: '*' is not allowed"),
        ({"securityGroups": [{"id": "sg-1", "name": "a"}]}, "securityGroups[0]: it must have exactly one"),
        ({"image": {"version": "latest", "ids": ["ami-1"]}}, "image: it must have exactly one"),
        ({"image": {"ids": []}}, "image: it must have exactly one"),
        ({"image": {"version": "20260101"}}, "image.version: '20260101' is not allowed"),
        ({"image": {"parameter": "/a/{secret}"}}, "image.parameter: '/a/{secret}' is not allowed"),
        ({"disk": {"size": 100}}, "disk.size: 100 is not between 4Gi and 64Ti; write it as 100Gi"),
        ({"disk": {"size": "big"}}, "disk.size: 'big' is not a quantity"),
        ({"disk": {"type": "io2"}}, "disk.iops: io2 needs it"),
        ({"disk": {"type": "gp2", "throughput": 200}}, "disk.throughput: gp2 has no such setting"),
        (
            {"tags": {"provisor.dev/provisioner": "a"}},
            "tags: the tag 'provisor.dev/provisioner' belongs to provisor",
        ),
        (
            {"tags": {"karpenter.sh/nodepool": "a"}},
            "tags: the tag 'karpenter.sh/nodepool' belongs to Karpenter",
        ),
        ({"role": "nodes"}, "role: instanceProfile is set too"),
        ({"family": "Ubuntu"}, "family: "),
        ({"family": "Custom", "userData": "join"}, "image: the family Custom has no images of its own"),
        (
            {"family": "Bottlerocket", "image": {"version": "v20260101"}},
            "image.version: v20260101 is no release",
        ),
        ({"image": {"terms": [{"owner": "self"}]}}, "image.terms[0]: it selects nothing"),
        ({"disks": [{"device": "/dev/xvdb"}] * 2}, "disks: /dev/xvdb comes twice"),
        ({"reservations": [{"owner": "123456789012"}]}, "reservations[0]: it selects nothing"),
        (
            {"placementGroup": {"name": "a", "perGang": True}},
            "placementGroup: it must have exactly one of id, name, perGang",
        ),
        ({"networkInterfaces": [{"type": "efa-only"}]}, "networkInterfaces: EC2 would refuse these"),
        ({"hugePages": {"memory": "1Gi"}}, "hugePages: memory is no size of page"),
        ({"tags": {"cost-center": 42}}, "tags.cost-center: "),
    ],
)
def test_a_wrong_field_is_named_with_its_fix(fields, message):
    with pytest.raises(InvalidInput) as caught:
        read_spec(json.dumps(LEAST | fields))
    assert str(caught.value).startswith(f"spec.provider.{message}")


def test_the_manual_has_every_field_and_option_and_its_example_is_valid():
    manual = "".join(
        (Path(__file__).parents[3] / "docs" / e).read_text() for e in ("ec2.md", "node-classes.md")
    )
    names = [*OPTIONS, *(field.alias for field in Spec.model_fields.values())]
    assert [name for name in names if f"| `{name}" not in manual] == []
    example = read_provisioner(yaml.safe_load(re.search(r"```yaml(.*?)```", manual, re.DOTALL)[1]))
    assert not example.problem and read_spec(example.template.provider).disk.gib == 100
