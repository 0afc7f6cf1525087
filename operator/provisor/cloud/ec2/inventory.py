"""All that carries our tags in a region, for an audit."""

from provisor.api.units import write_time
from provisor.cloud.ec2 import instances, tags, templates
from provisor.cloud.ec2.aws import Aws, Json, where
from provisor.model.instances import InstanceState

Row = dict[str, str]


def inventory(aws: Aws, cluster: str) -> dict[str, list[Row]]:
    """Of one cluster, or of all if none is named. It needs neither the cluster nor EKS."""
    filters = tags.owned_by(tags.check_cluster(cluster)) if cluster else [where("tag-key", tags.PROVISIONER)]
    found = {
        "instances": [
            _owner(each, cluster) | _instance(each)
            for each in instances.describe(aws, filters)
            if instances.read_instance(each).state != InstanceState.TERMINATED
        ],
        "launchTemplates": [
            _owner(each, cluster) | _template(each) for each in templates.describe(aws, filters)
        ],
    }
    return {
        kind: sorted((row for row in rows if row["cluster"]), key=lambda row: [*row.values()])
        for kind, rows in found.items()
    }


def _owner(resource: Json, wanted: str) -> Row:
    own = tags.read(resource)
    named = [wanted] if wanted else [key.removeprefix(tags.CLUSTER_PREFIX) for key in own]
    cluster = next((each for each in named if tags.is_ours(resource, each)), "")
    return {"cluster": cluster, "provisioner": own.get(tags.PROVISIONER, "")}


def _instance(found: Json) -> Row:
    instance = instances.read_instance(found)
    return {
        "instance": instance.id,
        "instanceType": instance.instance_type,
        "zone": instance.zone,
        "capacityType": instance.capacity_type,
        "state": instance.state.value,
        "launched": write_time(int(instance.launched_at)),
    }


def _template(found: Json) -> Row:
    return {
        "launchTemplate": found["LaunchTemplateId"],
        "name": found["LaunchTemplateName"],
        "created": write_time(int(found["CreateTime"].timestamp())),
    }
