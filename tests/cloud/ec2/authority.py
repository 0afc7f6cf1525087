"""Judge calls by an IAM policy, on the resources and condition keys that AWS documents for each."""

import json
from fnmatch import fnmatchcase

from typer.testing import CliRunner

from provisor.cli.main import app
from tests.cloud.ec2.account import ACCOUNT, CLUSTER, PARAMETER, QUEUE, REGION, ROLE


def printed_policy(*flags):
    narrow = [f"--cluster={CLUSTER}", f"--region={REGION}", f"--account={ACCOUNT}", f"--node-role={ROLE}"]
    more = [f"--interruption-queue={QUEUE}", f"--image-parameter={PARAMETER}", *flags]
    return json.loads(CliRunner().invoke(app, ["iam-policy", *narrow, *more], catch_exceptions=False).stdout)


def arn(service, resource, account=ACCOUNT):
    return f"arn:aws:{service}:{REGION}:{account}:{resource}"


def allows(policy, action, resource, context):
    context = {"aws:RequestedRegion": REGION, **context}
    return any(
        action in statement["Action"]
        and any(fnmatchcase(resource, pattern) for pattern in statement["Resource"])
        and all(
            _holds(operator, context.get(key), wanted if isinstance(wanted, list) else [wanted])
            for operator, keys in statement.get("Condition", {}).items()
            for key, wanted in keys.items()
        )
        for statement in policy["Statement"]
    )


def _holds(operator, value, wanted):
    return {
        "StringEquals": lambda: value in wanted,
        "StringLike": lambda: value is not None and any(fnmatchcase(value, each) for each in wanted),
        "ForAllValues:StringEquals": lambda: set(value or ()) <= set(wanted),
        "Null": lambda: (value is None) == (wanted == ["true"]),
    }[operator]()


def needs(account, action, call, group_tags=()):
    """Each (action, resource, context) that AWS would authorise for this call, as the account is now."""
    backend = account.backend

    def existing(kind, resource_id):
        tags = {each["key"]: each["value"] for each in backend.describe_tags({"resource-id": [resource_id]})}
        return arn("ec2", f"{kind}/{resource_id}"), {f"aws:ResourceTag/{k}": v for k, v in tags.items()}

    def created(by, kind, specifications):
        tags = [tag for each in specifications if each["ResourceType"] == kind for tag in each["Tags"]]
        context = {f"aws:RequestTag/{tag['Key']}": tag["Value"] for tag in tags}
        yield by, arn("ec2", f"{kind}/*"), context
        if tags:
            yield (
                "ec2:CreateTags",
                arn("ec2", f"{kind}/*"),
                context | {"ec2:CreateAction": by.partition(":")[2]},
            )

    match action:
        case "ec2:CreateLaunchTemplate":
            yield from created(action, "launch-template", call["TagSpecifications"])
        case "ec2:CreatePlacementGroup":
            yield from created(action, "placement-group", call["TagSpecifications"])
        case "ec2:DeletePlacementGroup":
            tags = {f"aws:ResourceTag/{key}": value for key, value in group_tags[call["GroupName"]].items()}
            yield action, arn("ec2", f"placement-group/{call['GroupName']}"), tags
        case "iam:ListInstanceProfilesForRole":
            yield action, f"arn:aws:iam::{ACCOUNT}:role/{call['RoleName']}", {}
        case "ec2:DeleteLaunchTemplate":
            if found := backend.launch_template_name_to_ids.get(call["LaunchTemplateName"]):
                yield action, *existing("launch-template", found)
        case "ec2:CreateFleet":
            yield from created(action, "fleet", call["TagSpecifications"])
            for config in call["LaunchTemplateConfigs"]:
                name = config["LaunchTemplateSpecification"]["LaunchTemplateName"]
                if name not in backend.launch_template_name_to_ids:
                    continue
                template = backend.get_launch_template_by_name(name)
                data = template.get_version("1").data
                used = [arn("ec2", f"image/{data['ImageId']}", "")]
                used += [arn("ec2", f"subnet/{each['SubnetId']}") for each in config["Overrides"]]
                used += [
                    arn("ec2", f"security-group/{each}") for each in data["NetworkInterfaces"][0]["Groups"]
                ]
                target = data.get("CapacityReservationSpecification", {}).get("CapacityReservationTarget", {})
                used += [arn("ec2", f"capacity-reservation/{each}") for each in target.values()]
                used += [arn("ec2", f"placement-group/{each}") for each in data.get("Placement", {}).values()]
                for by in (action, "ec2:RunInstances"):
                    yield by, *existing("launch-template", template.id)
                    yield from ((by, resource, {}) for resource in used)
                    for kind in ("instance", "volume", "network-interface"):
                        yield from created(by, kind, call["TagSpecifications"] + data["TagSpecifications"])
                if "SpotOptions" in call:
                    yield from created("ec2:RunInstances", "spot-instances-request", [])
                role = f"arn:aws:iam::{ACCOUNT}:role/{ROLE}"
                yield "iam:PassRole", role, {"iam:PassedToService": "ec2.amazonaws.com"}
        case "ec2:TerminateInstances":
            yield from ((action, *existing("instance", each)) for each in call["InstanceIds"])
        case "ec2:DeleteTags":
            for resource, context in (existing("instance", each) for each in call["Resources"]):
                yield action, resource, context | {"aws:TagKeys": [tag["Key"] for tag in call["Tags"]]}
        case "ssm:GetParameter":
            yield (
                action,
                arn("ssm", f"parameter{call['Name']}", "" if "/aws/" in call["Name"] else ACCOUNT),
                {},
            )
        case "eks:DescribeCluster":
            yield action, arn("eks", f"cluster/{call['name']}"), {}
        case _ if action.startswith("sqs:"):
            yield action, arn("sqs", call.get("QueueName") or call["QueueUrl"].rpartition("/")[2]), {}
        case _:
            yield action, "*", {}
