"""EC2 providers on one account, every call of which is judged by the policy that `iam-policy` prints."""

import json
import time
import uuid
from functools import cache

from provisor.cloud import Options
from provisor.cloud.ec2.aws import Aws
from provisor.cloud.ec2.provider import Ec2
from provisor.model import keys
from provisor.model.catalog import Choice
from provisor.model.instances import LaunchRequest
from tests import builders
from tests.cloud.clock import Clock
from tests.cloud.ec2 import authority
from tests.cloud.ec2.account import CLUSTER, QUEUE, REGION, Account, session
from tests.cloud.ec2.wire import Wire

THROTTLED = ("RequestLimitExceeded", "Request limit exceeded.", 503)
policy = cache(authority.printed_policy)


class Ec2Rig:
    def __init__(self):
        self.account = Account()
        self.wire, self.clock = Wire(self.account), Clock(time.time())
        self.provisioner = self.provisioner_with()
        self.policy, self.needed, self.asked, self.denied = policy(), set(), [], []

    def aws(self, attempts=1):
        aws = Aws(REGION, attempts=attempts)
        # Reading EC2's API model takes half a second, and is the same for every session.
        aws.session._session.register_component(
            "data_loader", session()._session.get_component("data_loader")
        )
        aws.session.events.register("provide-client-params", self._authorise)
        self.wire.attach(aws.session)
        return aws

    def start(self, *, attempts=1, read_only=False, client=None, **options):
        values = {"interruption-queue": QUEUE, "refresh-seconds": "0"}
        values |= {key.replace("_", "-"): str(value) for key, value in options.items()}
        return Ec2(
            self.aws(attempts),
            Options(CLUSTER, values=values, client=client, read_only=read_only),
            self.clock,
        )

    def provisioner_with(self, spec=None, **fields):
        provider = json.dumps(self.account.spec(**spec or {}), sort_keys=True)
        return builders.provisioner(provider=provider, **fields)

    def request(self, *places, count=1, min_count=1, provisioner=None, **fields):
        """A place is written m5.large/a, or m5.large/a/spot."""
        choices = []
        for place in places or ["m5.large/a"]:
            name, zone, capacity_type, *_ = (*place.split("/"), keys.ON_DEMAND)
            choices.append(Choice(name, REGION + zone, capacity_type, 1))
        template = (provisioner or self.provisioner).template
        return LaunchRequest(
            uuid.uuid4().hex,
            "default",
            tuple(choices),
            count,
            min_count,
            template,
            template.labels,
            template.taints,
            **fields,
        )

    def launched_with(self):
        """The data of each launch template of the last fleet, as it was sent."""
        made = {
            e["LaunchTemplateName"]: e["LaunchTemplateData"]
            for e in self.wire.sent("ec2:CreateLaunchTemplate")
        }
        configs = self.wire.sent("ec2:CreateFleet")[-1]["LaunchTemplateConfigs"]
        return [made[each["LaunchTemplateSpecification"]["LaunchTemplateName"]] for each in configs]

    def _authorise(self, params, model, **_):
        for need in authority.needs(
            self.account, f"{model.service_model.service_name}:{model.name}", params, self.wire.groups.tags
        ):
            self.needed.add(need[0])
            self.asked.append(need)
            if not authority.allows(self.policy, *need):
                self.denied.append(need)

    def running(self):
        return self.account.running()

    def add_foreign_instances(self):
        cluster = f"kubernetes.io/cluster/{CLUSTER}"
        lookalikes = [
            {cluster: "owned", "karpenter.sh/nodepool": "default"},
            {f"{cluster}-2": "owned", keys.PROVISIONER: "default"},
            {cluster: "shared", keys.PROVISIONER: "default"},
            {keys.PROVISIONER: "default"},
        ]
        return set(map(self.account.run_instance, lookalikes))

    def limit_stock(self, count):
        self.wire.stock = count

    def lose_replies(self, lost):
        self.wire.lose_replies = lost

    def throttle(self, throttled):
        actions = ("ec2:CreateFleet", "ec2:DescribeInstances", "ec2:TerminateInstances")
        self.wire.failures = dict.fromkeys(actions, THROTTLED) if throttled else {}

    def hide_new_instances(self, hidden):
        self.wire.hiding, self.wire.hidden = hidden, set()

    def interrupt(self, instance_id):
        self.account.interrupt(instance_id)
