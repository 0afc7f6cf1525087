import json

import pytest

from provisor.cloud.ec2.notices import read_event
from provisor.model.instances import Notice

SENT = 1_767_225_600.0
HEALTH = {
    "service": "EC2",
    "eventTypeCategory": "scheduledChange",
    "startTime": "Fri, 02 Jan 2026 00:00:00 GMT",
    "affectedEntities": [{"entityValue": "i-1"}, {"entityValue": "i-2"}],
}
STATE = "EC2 Instance State-change Notification"


@pytest.mark.parametrize(
    ("kind", "detail", "notices"),
    [
        ("EC2 Spot Instance Interruption Warning", {}, [Notice("i-1", "SpotInterruption", SENT + 120)]),
        ("EC2 Instance Rebalance Recommendation", {}, [Notice("i-1", "Rebalance", advisory=True)]),
        (STATE, {"state": "stopping"}, [Notice("i-1", "Stopping", SENT)]),
        (STATE, {"state": "shutting-down"}, [Notice("i-1", "Terminating", SENT)]),
        (STATE, {"state": "running"}, []),
        ("AWS Health Event", HEALTH, [Notice(f"i-{n}", "ScheduledChange", SENT + 86_400) for n in (1, 2)]),
        ("AWS Health Event", HEALTH | {"service": "RDS"}, []),
        ("AWS Health Event", HEALTH | {"statusCode": "closed"}, []),
        ("AWS Health Event", HEALTH | {"eventTypeCategory": "issue"}, []),
    ],
)
def test_events_become_notices(kind, detail, notices):
    source = "aws.health" if "Health" in kind else "aws.ec2"
    event = {"source": source, "detail-type": kind, "detail": {"instance-id": "i-1", **detail}}
    assert read_event(json.dumps(event | {"time": "2026-01-01T00:00:00Z"}), SENT + 50) == notices


def test_one_poll_empties_a_burst_and_drops_only_what_is_no_notice(rig):
    account, provider = rig.account, rig.start(refresh_seconds=1)
    for body in ("not JSON", "[]", '{"detail": 1}'):
        account.sqs.send_message(QueueUrl=account.queue, MessageBody=body)
    for n in (*range(12), 0):
        account.interrupt(f"i-{n}", time="2026-01-01T00:00:00Z")
    notices = provider.notices()
    assert len(notices) == 12 and account.messages() == 13
    provider.acknowledge(notices)
    assert account.messages() == 0


def test_a_message_stays_until_all_its_instances_are_dealt_with_and_a_shadow_never_reads_it(rig):
    rig.account.send("AWS Health Event", HEALTH, "aws.health")
    assert rig.start(read_only=True).notices() == [] and rig.wire.calls == []
    provider = rig.start(interruption_queue=rig.account.queue)
    left = []
    for notice in provider.notices():
        provider.acknowledge([notice])
        left.append(rig.account.messages())
    assert left == [1, 0]
