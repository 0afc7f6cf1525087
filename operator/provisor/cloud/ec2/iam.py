"""The least IAM policy that the provider works under. Pure."""

from provisor.cloud.ec2 import tags
from provisor.cloud.ec2.aws import Json, partition_of

_DESCRIBED = (
    "AvailabilityZones",
    "CapacityReservations",
    "Images",
    "InstanceTypeOfferings",
    "InstanceTypes",
    "Instances",
    "LaunchTemplates",
    "PlacementGroups",
    "SecurityGroups",
    "SpotPriceHistory",
    "Subnets",
)
# EC2 authorises a fleet's instances as if the caller had started them.
_LAUNCH = ["ec2:CreateFleet", "ec2:RunInstances"]


def policy(
    cluster: str,
    *,
    active: bool,
    region: str = "*",
    account: str = "*",
    node_roles: tuple[str, ...] = ("*",),
    queue: str = "",
    image_parameters: tuple[str, ...] = (),
) -> Json:
    """Roles are names or ARNs, the queue is a name, and a parameter may have placeholders as `*`."""
    partition = partition_of(region)
    ours = tags.CLUSTER_PREFIX + cluster

    def arn(service: str, resource: str, owner: str = account) -> str:
        return f"arn:{partition}:{service}:{'' if service == 'iam' else region}:{owner}:{resource}"

    def ec2(*kinds: str, owner: str = account) -> list[str]:
        return [arn("ec2", f"{kind}/*", owner) for kind in kinds]

    def tagged(source: str, **equal: object) -> Json:
        return {
            "StringEquals": {f"aws:{source}/{ours}": tags.OWNED, **equal},
            "StringLike": {f"aws:{source}/{tags.PROVISIONER}": "*"},
        }

    here = {} if region == "*" else {"StringEquals": {"aws:RequestedRegion": region}}
    parameters = [
        arn("ssm", f"parameter/aws/service/{each}/*", "") for each in ("eks/optimized-ami", "bottlerocket")
    ]
    roles = [each if each.startswith("arn:") else arn("iam", f"role/{each}") for each in node_roles]
    parameters += [arn("ssm", f"parameter{name}") for name in image_parameters]
    statements = [
        _allow("Describe", [f"ec2:Describe{each}" for each in _DESCRIBED], ["*"], here),
        _allow("ReadPrices", ["pricing:GetProducts"], ["*"]),
        _allow("ReadImages", ["ssm:GetParameter"], parameters),
        _allow("ReadCluster", ["eks:DescribeCluster"], [arn("eks", f"cluster/{cluster}")]),
        _allow("FindProfiles", ["iam:ListInstanceProfilesForRole"], roles),
    ]
    if active:
        created = ec2(
            "fleet", "instance", "volume", "network-interface", "launch-template", "placement-group"
        )
        # Images have no account in their ARN, and what is shared, as a VPC may be, is another account's.
        shared = ec2("subnet", "security-group", "capacity-reservation", "placement-group", owner="*")
        used = [*ec2("image", "snapshot", owner=""), *shared]
        on_creation = {
            "ec2:CreateAction": [
                "CreateFleet",
                "CreateLaunchTemplate",
                "CreatePlacementGroup",
                "RunInstances",
            ]
        }
        only_our_tags = {
            "ForAllValues:StringEquals": {"aws:TagKeys": [tags.PROVISIONER, tags.LAUNCH]},
            "Null": {"aws:TagKeys": "false"},  # a call that names no tag deletes them all
        }
        services = ["ec2.amazonaws.com", *(["ec2.amazonaws.com.cn"] if partition == "aws-cn" else [])]
        statements += [
            _allow("LaunchWith", _LAUNCH, [*used, *ec2("spot-instances-request")]),
            _allow("LaunchFromOurTemplates", _LAUNCH, ec2("launch-template"), tagged("ResourceTag")),
            _allow(
                "CreateTagged",
                [*_LAUNCH, "ec2:CreateLaunchTemplate", "ec2:CreatePlacementGroup"],
                created,
                tagged("RequestTag"),
            ),
            _allow("TagOnCreation", ["ec2:CreateTags"], created, tagged("RequestTag", **on_creation)),
            _allow(
                "DeleteOurs",
                ["ec2:DeleteLaunchTemplate", "ec2:DeletePlacementGroup", "ec2:TerminateInstances"],
                ec2("instance", "launch-template", "placement-group"),
                tagged("ResourceTag"),
            ),
            _allow(
                "HandOverOurs", ["ec2:DeleteTags"], ec2("instance"), tagged("ResourceTag") | only_our_tags
            ),
            _allow(
                "PassNodeRole", ["iam:PassRole"], roles, {"StringEquals": {"iam:PassedToService": services}}
            ),
        ]
    if active and queue:
        actions = ["sqs:DeleteMessage", "sqs:GetQueueUrl", "sqs:ReceiveMessage"]
        statements.append(_allow("ReadInterruptions", actions, [arn("sqs", queue)]))
    return {"Version": "2012-10-17", "Statement": statements}


def _allow(name: str, actions: list[str], resources: list[str], condition: Json | None = None) -> Json:
    statement = {"Sid": name, "Effect": "Allow", "Action": actions, "Resource": resources}
    return statement | ({"Condition": condition} if condition else {})
