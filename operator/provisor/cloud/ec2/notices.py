"""Read EC2's warnings from the SQS queue that EventBridge puts them in."""

import json
import logging
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from email.utils import parsedate_to_datetime

from provisor.cloud.ec2.aws import Aws, Json
from provisor.cloud.provider import Clock, CloudError
from provisor.model.instances import Notice

log = logging.getLogger(__name__)

_WARNING_SECONDS = 120.0
_ENDING = {
    "stopping": "Stopping",
    "stopped": "Stopping",
    "shutting-down": "Terminating",
    "terminated": "Terminating",
}
_BATCH, _MOST_BATCHES = 10, 50
_FORGOTTEN_SECONDS = 600.0  # by when a message that still exists has come again


def read_event(body: str, now: float) -> list[Notice]:
    """Nothing for an event that does not matter. Raises ValueError for what is no event."""
    try:
        event = json.loads(body)
        return _notices(event, event["detail"], now)
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"it is not an EventBridge event about an instance ({error!r})") from None


def _notices(event: Json, detail: Json, now: float) -> list[Notice]:
    sent = _time(event.get("time")) or now
    match event["source"], event["detail-type"]:
        case "aws.ec2", "EC2 Spot Instance Interruption Warning":
            return [Notice(str(detail["instance-id"]), "SpotInterruption", sent + _WARNING_SECONDS)]
        case "aws.ec2", "EC2 Capacity Reservation Instance Interruption Warning":
            return [Notice(str(detail["instance-id"]), "ReservationInterruption", sent + _WARNING_SECONDS)]
        case "aws.ec2", "EC2 Instance Rebalance Recommendation":
            return [Notice(str(detail["instance-id"]), "Rebalance", advisory=True)]
        case "aws.ec2", "EC2 Instance State-change Notification" if detail["state"] in _ENDING:
            return [Notice(str(detail["instance-id"]), _ENDING[detail["state"]], sent)]
        case "aws.health", "AWS Health Event" if _is_maintenance(detail):
            ids = (str(each["entityValue"]) for each in detail.get("affectedEntities", ()))
            return [Notice(each, "ScheduledChange", _time(detail.get("startTime"))) for each in ids]
    return []


def _is_maintenance(detail: Json) -> bool:
    planned = (detail.get("service"), detail.get("eventTypeCategory")) == ("EC2", "scheduledChange")
    return planned and detail.get("statusCode") != "closed"


def _time(text: object) -> float | None:
    """EventBridge writes ISO 8601, and AWS Health the form of mail headers."""
    for parse in (datetime.fromisoformat, parsedate_to_datetime):
        try:
            return parse(str(text)).timestamp()
        except ValueError:
            continue
    return None


@dataclass
class _Held:
    receipt: str
    received_at: float
    open: set[tuple[str, str]]


class Queue:
    """A message is deleted only when all its notices are acknowledged; until then SQS sends it again."""

    def __init__(self, aws: Aws, clock: Clock, name: str, wait_seconds: int, hidden_seconds: int) -> None:
        self._aws, self._clock, self._name = aws, clock, name
        self._wait_seconds, self._hidden_seconds = wait_seconds, hidden_seconds
        self._url = name if "://" in name else ""
        self._lock = threading.Lock()
        self._held: dict[str, _Held] = {}

    def receive(self) -> list[Notice]:
        notices: list[Notice] = []
        try:
            for turn in range(_MOST_BATCHES):
                messages = self._receive(0 if turn else self._wait_seconds)
                fresh = [each for each in messages if each["MessageId"] not in self._held]
                notices += [notice for message in messages for notice in self._hold(message)]
                if not fresh:
                    break
            self._delete_finished()
        except CloudError:
            # Two minutes' warning must not wait for the next delivery because a later call failed.
            if not notices:
                raise
        return list(dict.fromkeys(notices))

    def acknowledge(self, notices: Sequence[Notice]) -> None:
        done = {(notice.instance_id, notice.kind) for notice in notices}
        with self._lock:
            for held in self._held.values():
                held.open -= done
        self._delete_finished()

    def _receive(self, wait: int) -> list[Json]:
        if not self._url:
            self._url = self._aws.call("sqs:GetQueueUrl", QueueName=self._name)["QueueUrl"]
        answer = self._aws.call(
            "sqs:ReceiveMessage",
            QueueUrl=self._url,
            MaxNumberOfMessages=_BATCH,
            WaitTimeSeconds=wait,
            VisibilityTimeout=self._hidden_seconds,
        )
        return list(answer.get("Messages", ()))

    def _hold(self, message: Json) -> list[Notice]:
        now = self._clock()
        try:
            notices = read_event(message["Body"], now)
        except ValueError as error:
            log.warning("dropping message %s of the queue %s: %s", message["MessageId"], self._name, error)
            notices = []
        with self._lock:
            unanswered = {(notice.instance_id, notice.kind) for notice in notices}
            self._held[message["MessageId"]] = _Held(message["ReceiptHandle"], now, unanswered)
        return notices

    def _delete_finished(self) -> None:
        with self._lock:
            horizon = self._clock() - _FORGOTTEN_SECONDS
            finished = [held.receipt for held in self._held.values() if not held.open]
            # If a deletion fails, the message comes again and is finished again.
            self._held = {key: e for key, e in self._held.items() if e.open and e.received_at > horizon}
        for receipt in finished:
            self._aws.call("sqs:DeleteMessage", QueueUrl=self._url, ReceiptHandle=receipt)
