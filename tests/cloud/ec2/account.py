"""An AWS account in moto's server, on loopback, with what a user would have set up for provisor."""

import gc
import json
import logging
import os
from datetime import datetime
from functools import cache
from itertools import product
from unittest.mock import patch

import boto3

REGION, ACCOUNT, CLUSTER, QUEUE, ROLE = "us-east-1", "123456789012", "prod", "prod-notices", "prod-nodes"
ZONES = ("us-east-1a", "us-east-1b")
PARAMETER = "/images/{arch}/{variant}"
BUILDS = ("x86_64/standard", "x86_64/nvidia", "x86_64/neuron", "arm64/standard", "arm64/nvidia")
# Made up, and roughly in proportion. m5.2xlarge has none.
PRICES = {
    "t3.medium": 0.04,
    "m6g.large": 0.08,
    "m5.large": 0.1,
    "c5.xlarge": 0.17,
    "m5.xlarge": 0.2,
    "m5d.xlarge": 0.23,
    "g6f.large": 0.25,
    "inf2.xlarge": 0.8,
    "m5.metal": 5.0,
    "g5.12xlarge": 6.0,
    "mac2.metal": 7.0,
    "p5.48xlarge": 60.0,
}


@cache
def endpoint():
    """Start the server, for the life of this process. Its whole list of types takes seconds to send."""
    from moto.ec2.models import instance_types
    from moto.server import ThreadedMotoServer

    kept = {*PRICES, "m5.2xlarge"}
    types = instance_types.InstanceTypeBackend.instance_types
    types[:] = [each for each in types if each.name in kept]
    offerings = instance_types.INSTANCE_TYPE_OFFERINGS["availability-zone"][REGION]
    offerings[:] = [each for each in offerings if each["InstanceType"] in kept]
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    return f"http://127.0.0.1:{server.get_host_and_port()[1]}"


def environment():
    """With the dummy credentials of tests/conftest.py, this keeps every call on loopback."""
    return {"AWS_ENDPOINT_URL": endpoint(), "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}


@cache
def session():
    return boto3.Session(region_name=REGION)


@cache
def client(service):
    made = session().client(service, endpoint_url=endpoint())
    gc.freeze()  # Walking the API models again and again took a third of these tests' time.
    return made


def tagged(resource_type, tags):
    return [{"ResourceType": resource_type, "Tags": [{"Key": k, "Value": v} for k, v in tags.items()]}]


class Account:
    """Making one empties the server."""

    def __init__(self):
        from moto.backends import get_backend

        self.ec2, self.sqs = client("ec2"), client("sqs")
        with patch.dict(os.environ, MOTO_EC2_LOAD_DEFAULT_AMIS="false"):
            for service in ("eks", "sqs", "ssm", "ec2"):
                self.backend = get_backend(service)[ACCOUNT][REGION]
                self.backend.reset()
        get_backend("iam")[ACCOUNT]["aws"].reset()
        self.vpc = self.backend.create_vpc("10.0.0.0/16").id
        self.subnets = {zone: self.add_subnet(zone, f"10.0.{16 * n}.0/20") for n, zone in enumerate(ZONES)}
        self.group = self.backend.create_security_group("cluster", "EKS's own", self.vpc).id
        self.images, self.public = {}, {}  # by build; by the name of one of AWS's own parameters
        for build in BUILDS:
            self.publish_image(build)
        self.cluster = get_backend("eks")[ACCOUNT][REGION].create_cluster(
            CLUSTER,
            f"arn:aws:iam::{ACCOUNT}:role/eks",
            {"vpcId": self.vpc, "clusterSecurityGroupId": self.group},
            version="1.34",
        )
        self.queue = self.sqs.create_queue(QueueName=QUEUE)["QueueUrl"]

    def add_subnet(self, zone, cidr):
        subnet = self.backend.create_subnet(self.vpc, cidr, availability_zone=zone)
        subnet.add_tag("nodes", CLUSTER)
        return subnet.id

    def add_image(self, name, arch="x86_64", created="2026-01-01", owner=ACCOUNT, **tags):
        image = self.backend.register_image(name)
        image.architecture, image.root_device_name = arch, "/dev/xvda"
        image.creation_date, image.owner_id = datetime.fromisoformat(created), owner
        image.add_tags(tags)
        return image

    def publish_bottlerocket(self):
        for flavour, arch in product(("", "-nvidia"), ("x86_64", "arm64")):
            image = self.add_image(f"bottlerocket-aws-k8s-1.34{flavour}-{arch}-v1.50.0-0a1b2c3d", arch)
            self.public[f"/aws/service/bottlerocket/aws-k8s-1.34{flavour}/{arch}/latest/image_id"] = image.id

    def add_role(self, *profiles, path="/"):
        iam = client("iam")
        if not iam.list_roles()["Roles"]:
            iam.create_role(RoleName=ROLE, AssumeRolePolicyDocument="{}")
        for name in profiles:
            iam.create_instance_profile(InstanceProfileName=name, Path=path)
            iam.add_role_to_instance_profile(InstanceProfileName=name, RoleName=ROLE)

    def publish_image(self, build):
        from moto.backends import get_backend

        arch, variant = build.split("/")
        image = self.add_image(f"amazon-eks-node-al2023-{arch}-{variant}-1.34-v20260101", arch)
        get_backend("ssm")[ACCOUNT][REGION].put_parameter(
            f"/images/{build}", None, image.id, "String", None, None, True, [], "text", None, None
        )
        self.images[build] = image.id
        return image.id

    def spec(self, **fields):
        return {"subnets": [{"tags": {"nodes": CLUSTER}}], "instanceProfile": ROLE, **fields}

    def running(self):
        return {e.id for e in self.backend.all_instances() if e.state not in ("terminated", "shutting-down")}

    def templates(self):
        return [
            each["LaunchTemplateName"] for each in self.ec2.describe_launch_templates()["LaunchTemplates"]
        ]

    def run_instance(self, tags):
        (instance,) = self.ec2.run_instances(
            ImageId=self.images[BUILDS[0]], MinCount=1, MaxCount=1, TagSpecifications=tagged("instance", tags)
        )["Instances"]
        return instance["InstanceId"]

    def send(self, kind, detail, source="aws.ec2", **fields):
        event = {"version": "0", "source": source, "detail-type": kind, "detail": detail, **fields}
        self.sqs.send_message(QueueUrl=self.queue, MessageBody=json.dumps(event))

    def interrupt(self, instance_id, **fields):
        detail = {"instance-id": instance_id, "instance-action": "terminate"}
        self.send("EC2 Spot Instance Interruption Warning", detail, **fields)

    def messages(self):
        counts = self.sqs.get_queue_attributes(QueueUrl=self.queue, AttributeNames=["All"])["Attributes"]
        return int(counts["ApproximateNumberOfMessages"]) + int(
            counts["ApproximateNumberOfMessagesNotVisible"]
        )


def price_file(directory, prices=PRICES):
    path = directory / "prices.csv"
    path.write_text("name,usd_per_hour\n" + "".join(f"{name},{price}\n" for name, price in prices.items()))
    return path
