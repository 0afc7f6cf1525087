"""Reservations and placement groups, which moto lacks."""

from datetime import UTC, datetime
from xml.sax.saxutils import escape

from tests.cloud.ec2.account import ACCOUNT, ZONES
from tests.cloud.ec2.replies import error, reply

_TAG = "provisor.dev/reservation"


def _xml(fields, tags=()):
    def text(value):
        return (
            datetime.fromtimestamp(value, UTC).isoformat() if isinstance(value, float) else escape(str(value))
        )

    listed = "".join(
        f"<item><key>{key}</key><value>{value}</value></item>" for key, value in dict(tags).items()
    )
    return (
        f"<item>{''.join(f'<{k}>{text(v)}</{k}>' for k, v in fields.items())}<tagSet>{listed}</tagSet></item>"
    )


class Reservations:
    def __init__(self, account):
        self._account = account
        self.fields, self._tags = {}, {}  # by id

    def add(self, instance_type, count, tags=(), **fields):
        """Fields have the names of EC2's answer. Times are floats."""
        name = f"cr-{len(self.fields):017x}"
        self._tags[name] = tags
        self.fields[name] = {
            "capacityReservationId": name,
            "ownerId": ACCOUNT,
            "instanceType": instance_type,
            "availabilityZone": ZONES[0],
            "instancePlatform": "Linux/UNIX",
            "tenancy": "default",
            "instanceMatchCriteria": "targeted",
            "totalInstanceCount": count,
            "state": "active",
            **fields,
        }
        return name

    def available(self, name):
        running, fields = self._account.running(), self.fields[name]
        instances = (each for each in self._account.backend.all_instances() if each.id in running)
        used = sum(
            {"key": _TAG, "value": name}.items() <= tag.items() for e in instances for tag in e.get_tags()
        )
        return fields["totalInstanceCount"] - used if fields["state"] == "active" else 0

    def described(self):
        items = (
            _xml(fields | {"availableInstanceCount": self.available(name)}, self._tags[name])
            for name, fields in self.fields.items()
        )
        return f"<Response><capacityReservationSet>{''.join(items)}</capacityReservationSet></Response>"

    def of_fleet(self, form):
        """The one that a fleet's launch template targets."""
        name = form["LaunchTemplateConfigs.1.LaunchTemplateSpecification.LaunchTemplateName"]
        if name not in self._account.backend.launch_template_name_to_ids:
            return None
        data = self._account.backend.get_launch_template_by_name(name).get_version("1").data
        target = data.get("CapacityReservationSpecification", {}).get("CapacityReservationTarget", {})
        return target.get("CapacityReservationId")

    def annotate(self, parsed, **_):
        for instance in (each for found in parsed.get("Reservations", ()) for each in found["Instances"]):
            name = next((tag["Value"] for tag in instance.get("Tags", ()) if tag["Key"] == _TAG), None)
            if name and self.fields[name]["state"] == "active":
                instance["CapacityReservationId"] = name

    def annotated(self, answer):
        """The same, for the text of an answer."""
        for instance in self._account.backend.all_instances():
            name = next((tag["value"] for tag in instance.get_tags() if tag["key"] == _TAG), None)
            if name and self.fields[name]["state"] == "active":
                own = f"<instanceId>{instance.id}</instanceId>"
                answer = answer.replace(own, f"{own}<capacityReservationId>{name}</capacityReservationId>", 1)
        return answer


class PlacementGroups:
    def __init__(self):
        self.strategies, self.tags, self.in_use = {}, {}, set()  # by name

    def add(self, name, strategy, tags=()):
        self.strategies[name], self.tags[name] = strategy, dict(tags)

    def answer(self, operation, form):
        name = form.get("GroupName")
        if operation == "DescribePlacementGroups":
            named = form["Filter.1.Value.1"] if form.get("Filter.1.Name") == "group-name" else None
            items = (
                _xml(
                    {"groupName": e, "groupId": "pg-1", "strategy": strategy, "state": "available"},
                    self.tags[e],
                )
                for e, strategy in self.strategies.items()
                if named in (None, e)
            )
            return reply(200, f"<Response><placementGroupSet>{''.join(items)}</placementGroupSet></Response>")
        if operation == "CreatePlacementGroup":
            if name in self.strategies:
                return error("ec2", "InvalidPlacementGroup.Duplicate")
            keys = [key for key in form if key.endswith(".Key")]
            self.add(name, form["Strategy"], {form[key]: form[key.replace(".Key", ".Value")] for key in keys})
        elif name in self.in_use:
            return error("ec2", "InvalidPlacementGroup.InUse")
        else:
            del self.strategies[name]
        return reply(200, "<Response/>")
