"""What AWS's error codes mean for a launch, and what the user can do about them. Pure."""

from provisor.model import keys
from provisor.model.catalog import Scope
from provisor.model.instances import Failure, FailureKind

THROTTLED = {"RequestLimitExceeded", "Throttling", "ThrottlingException", "RequestThrottled"}
TRANSIENT = THROTTLED | {
    "IdempotentCallInProgress",
    "InternalError",
    "InternalFailure",
    "RequestTimeout",
    "ServiceUnavailable",
    "Unavailable",
}
SUBNET_FULL = "InsufficientFreeAddressesInSubnet"
TOKEN_REUSED = "IdempotentParameterMismatch"
NO_TEMPLATE = {"InvalidLaunchTemplateName.NotFoundException", "InvalidLaunchTemplateId.NotFound"}

_THROTTLE_SECONDS = 2.0
_NO_SPOT_ROLE = "AuthFailure.ServiceLinkedRoleCreationNotPermitted"
_OUT_OF_STOCK = {
    "InsufficientInstanceCapacity",
    "UnfulfillableCapacity",
    "Unsupported",
    "ReservationCapacityExceeded",
    "InvalidCapacityReservationId.NotFound",
}
_QUOTAS = {"VcpuLimitExceeded", "MaxSpotInstanceCountExceeded", "InstanceLimitExceeded"}
_DENIED = {"UnauthorizedOperation", "AccessDenied", "AccessDeniedException"}
_NOT_LOGGED_IN = {
    "AuthFailure",
    "ExpiredToken",
    "ExpiredTokenException",
    "InvalidClientTokenId",
    "RequestExpired",
    "SignatureDoesNotMatch",
    "UnrecognizedClientException",
}
_MISCONFIGURED = {
    "InvalidUserData.Malformed",
    "PendingVerification",
    "NoCredentials",
    *_DENIED,
    *_NOT_LOGGED_IN,
}
_FIXES = {
    **dict.fromkeys(_DENIED, "allow {action}, as the policy that `provisor iam-policy` prints does"),
    **dict.fromkeys(_NOT_LOGGED_IN, "renew the credentials, and check that the region is enabled for them"),
    **dict.fromkeys([*_QUOTAS, "MaxFleetCountExceeded"], "ask for more in Service Quotas"),
    **dict.fromkeys(
        ["QueueDoesNotExist", "AWS.SimpleQueueService.NonExistentQueue"],
        "check the option interruption-queue, and --region",
    ),
    "ResourceNotFoundException": "check --cluster-name and --region",
    SUBNET_FULL: "select more subnets, or larger ones",
    _NO_SPOT_ROLE: "create the role AWSServiceRoleForEC2Spot: "
    "aws iam create-service-linked-role --aws-service-name spot.amazonaws.com",
}


def explain(code: str, message: str, action: str) -> str:
    if message.lstrip().startswith("<"):
        return f"the answer was a web page with status {code}; check any proxy or endpoint setting"
    # A denial ends with kilobytes that only another API call can decode.
    said = " ".join(message.partition("Encoded authorization failure message")[0].split())[:400].rstrip(".")
    fix = _FIXES.get(code, "").format(action=action)
    return "; ".join(filter(None, (said or code, fix)))


def is_misconfiguration(code: str, message: str) -> bool:
    """Whether no other offering would have done better."""
    if code == "InvalidParameterValue":
        return "instance type" not in message.lower()
    return code in _MISCONFIGURED or code.startswith("InvalidAMIID.")


def refusal(code: str, message: str, tried: Scope) -> Failure:
    """What follows from a final answer about one offering."""
    if code in _OUT_OF_STOCK:
        return Failure(FailureKind.CAPACITY, code, message, tried)
    if code in _QUOTAS:
        # A quota counts vCPUs by class of type, so a smaller type or another class may still start.
        return Failure(FailureKind.QUOTA, code, message, Scope(tried.instance_type, "", tried.capacity_type))
    if code == "MaxFleetCountExceeded":
        return Failure(FailureKind.QUOTA, code, message)
    if code == _NO_SPOT_ROLE:
        return Failure(FailureKind.QUOTA, code, message, Scope(capacity_type=keys.SPOT))
    if code == SUBNET_FULL:
        return Failure(FailureKind.CONFIG, code, message, Scope(zone=tried.zone))
    if code in THROTTLED:
        return Failure(FailureKind.CONFIG, code, message, retry_after=_THROTTLE_SECONDS)
    if code in TRANSIENT or code in NO_TEMPLATE or is_misconfiguration(code, message):
        # Hiding only this offering would turn a throttled launch into a dearer one.
        return Failure(FailureKind.CONFIG, code, message)
    return Failure(FailureKind.CONFIG, code, message, tried)
