"""Credentials, the IAM policy and the audit of what we own."""

import json
import socket
import sys

import pytest
from botocore.exceptions import ClientError
from typer.testing import CliRunner

from provisor.cli.main import app
from provisor.cloud import CloudError, Options, load
from provisor.model.errors import InvalidInput, ProvisorError
from tests.cloud.ec2.account import CLUSTER, PARAMETER, REGION, ROLE, client
from tests.cloud.ec2.authority import allows, needs, printed_policy
from tests.cloud.fake_rig import CATALOG


def command(*words):
    return CliRunner().invoke(app, words, catch_exceptions=False).stdout


def actions_of(policy):
    return {action for statement in policy["Statement"] for action in statement["Action"]}


def read_everything(rig, provider):
    assert provider.check(rig.provisioner) == []
    assert (
        provider.check(
            rig.provisioner_with({"securityGroups": [{"name": "cluster"}], "image": {"parameter": PARAMETER}})
        )
        == []
    )
    rig.account.add_role("nodes")
    rig.wire.groups.add("racks", "partition")
    found = {"role": ROLE, "instanceProfile": "", "placementGroup": {"name": "racks"}}
    assert provider.check(rig.provisioner_with(found | {"reservations": [{"match": "open"}]})) == []
    provider.instances()


def test_the_policy_allows_every_call_and_no_action_that_is_never_needed(rig):
    provider = rig.start()
    read_everything(rig, provider)
    kept, ended = provider.launch(rig.request("m5.large/a/spot", count=2)).instances
    rig.interrupt(ended.id)
    provider.acknowledge(provider.notices())
    assert provider.terminate([ended.id]) == provider.disown([kept.id]) == {}
    rig.wire.reservations.add("m5.large", 1)
    training = rig.provisioner_with(
        {"placementGroup": {"perGang": True}, "reservations": [{"match": "targeted"}]}
    )
    rig.clock.now += 61
    assert provider.check(training) == []
    for place in ("m5.large/a", "m5.large/a/reserved"):
        assert provider.launch(rig.request(place, provisioner=training, group="ml/train")).instances
    rig.clock.now += 301
    provider.tidy()
    assert not rig.denied and rig.needed == actions_of(rig.policy)


def test_the_shadow_policy_only_reads_and_is_enough(rig):
    rig.policy = printed_policy("--mode=shadow")
    read_everything(rig, rig.start(read_only=True))
    assert not rig.denied and actions_of(rig.policy) - rig.needed == {"ec2:DescribeLaunchTemplates"}


def test_the_policy_reaches_nothing_that_is_not_ours(rig):
    def allowed(action, **call):
        return all(allows(rig.policy, *need) for need in needs(rig.account, action, call))

    for foreign in rig.add_foreign_instances():
        assert not allowed("ec2:TerminateInstances", InstanceIds=[foreign])
    (ours,) = rig.start().launch(rig.request()).instances
    assert allowed("ec2:TerminateInstances", InstanceIds=[ours.id])
    assert not allowed("ec2:DeleteTags", Resources=[ours.id], Tags=[{"Key": "team"}])
    assert not allowed("ec2:CreateFleet", **rig.wire.sent("ec2:CreateFleet")[0] | {"TagSpecifications": []})
    assert not allowed("sqs:ReceiveMessage", QueueName="karpenter")


def test_the_policy_fits_in_one_managed_policy_and_follows_the_partition():
    assert len(json.dumps(printed_policy(), separators=(",", ":"))) < 6144
    china = command("iam-policy", "--cluster=prod", "--region=cn-north-1")
    assert "arn:aws-cn:ec2:cn-north-1:" in china and "arn:aws:" not in china


@pytest.mark.parametrize(
    "flag", ["--cluster=*", "--region=east", "--account=1", "--node-role=*", "--interruption-queue=*"]
)
def test_a_flag_cannot_widen_the_policy_by_accident(flag):
    with pytest.raises(InvalidInput, match=flag.partition("=")[0]):
        command("iam-policy", "--cluster=prod", flag)


def test_orphans_lists_what_is_ours_without_the_cluster(rig, monkeypatch):
    monkeypatch.setattr("provisor.cloud.ec2.aws.Aws", lambda region: rig.aws())
    assert command("orphans") == "provisor has no instance or launch template in us-east-1.\n"
    provider = rig.start()
    rig.add_foreign_instances()
    running, ended = provider.launch(rig.request(count=2)).instances
    provider.terminate([ended.id])
    rig.wire.calls.clear()
    found = json.loads(command("orphans", "--cluster", CLUSTER, "-o", "json"))
    assert [(each["instance"], each["provisioner"]) for each in found["instances"]] == [
        (running.id, "default")
    ]
    assert [each["name"] for each in found["launchTemplates"]] == rig.account.templates()
    table = [line.split() for line in command("orphans").splitlines()]
    assert [row[0] for row in table if row] == ["CLUSTER", "prod", "prod-2", "CLUSTER", "prod"]
    assert {action for action, _ in rig.wire.calls} == {
        "ec2:DescribeInstances",
        "ec2:DescribeLaunchTemplates",
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (Options(CLUSTER), "--region: no AWS region is set"),
        (Options(CLUSTER, "us-east-1a"), "--region: 'us-east-1a' is not an AWS region"),
        (Options("", REGION), "--cluster-name: the ec2 provider needs it"),
        (Options(CLUSTER, REGION, CATALOG), "--catalog: the ec2 provider reads its catalog from AWS"),
        (Options(CLUSTER, REGION, values={"isolated": "yes"}), "neither true nor false"),
        (Options(CLUSTER, REGION, values={"isolated": "true"}), "give a price file too"),
        (Options(CLUSTER, REGION, values={"prices": "absent.csv"}), "absent.csv: it cannot be read"),
    ],
)
def test_wrong_settings_are_refused_at_the_start(options, message):
    with pytest.raises(InvalidInput, match=message):
        load("ec2", options)


def test_without_boto3_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "boto3", None)
    with pytest.raises(ProvisorError, match=r"provisor\[ec2\]"):
        load("ec2", Options(CLUSTER, REGION))


def test_a_call_that_cannot_be_made_names_the_action_and_the_fix(rig, monkeypatch):
    aws, provider = rig.aws(), rig.start()
    rig.account.sqs.delete_queue(QueueUrl=rig.account.queue)
    client("eks").delete_cluster(name=CLUSTER)
    with monkeypatch.context() as patch:
        patch.setattr(aws.session, "get_credentials", lambda: None)
        with pytest.raises(CloudError, match=r"ec2:DescribeSubnets failed.*no AWS credentials.*AWS_PROFILE"):
            aws.call("ec2:DescribeSubnets")
    assert aws.call("ec2:DescribeSubnets")["Subnets"], "credentials that come later are found"
    with pytest.raises(CloudError, match=r"eks:DescribeCluster failed.*check --cluster-name and --region"):
        aws.call("eks:DescribeCluster", name=CLUSTER)
    with pytest.raises(CloudError, match=r"sqs:GetQueueUrl failed.*check the option interruption-queue"):
        provider.notices()
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        (problem,) = rig.start().check(rig.provisioner)
    assert problem.code == "CloudUnavailable" and "check --region, and that this network" in problem.message


def test_a_failed_login_is_not_blamed_on_our_policy(rig):
    def log_in(**_):
        refusal = {"Error": {"Code": "AccessDenied"}, "ResponseMetadata": {"HTTPStatusCode": 403}}
        raise ClientError(refusal, "AssumeRoleWithWebIdentity")

    aws = rig.aws()
    aws.session.events.register("before-sign", log_in)
    with pytest.raises(CloudError, match=r"logging in failed.*trust policy"):
        aws.call("ec2:DescribeSubnets")
