"""Why a request failed, and above all whether it may have taken effect anyway."""

import msgspec

from provisor.model.errors import ProvisorError


class NoCluster(ProvisorError):
    """There are no usable credentials for any cluster."""


class KubeError(ProvisorError):
    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class Unknown(KubeError):
    """A timeout, a broken connection or a server error: a write may or may not have happened."""


class Rejected(KubeError):
    """The API server said no, and changed nothing."""


class NotFound(Rejected):
    """The object does not exist, or its kind is not served."""


class Conflict(Rejected):
    """The object changed since it was read, or a precondition does not hold."""


class AlreadyExists(Rejected):
    """The name is taken."""


class Unauthorized(Rejected):
    """The credentials are not accepted, even after logging in again."""


class Forbidden(Rejected):
    """RBAC, a quota or an admission rule forbids it."""


class Invalid(Rejected):
    """The object or patch is wrong. A JSON patch whose `test` fails gives this too."""


class Gone(Rejected):
    """The resource version is too old to go on from."""


class TooManyRequests(Rejected):
    """The server is throttling, or a PodDisruptionBudget refuses an eviction."""


_BY_STATUS: dict[int, type[KubeError]] = {
    400: Invalid,
    401: Unauthorized,
    403: Forbidden,
    404: NotFound,
    408: Unknown,
    409: Conflict,
    410: Gone,
    422: Invalid,
    429: TooManyRequests,
}


class _Status(msgspec.Struct):
    message: str = ""
    reason: str = ""
    code: int = 0


def error_from(action: str, answer: bytes, status: int = 0) -> KubeError:
    """The error for an answer, which is a Status object unless a proxy on the way wrote it."""
    try:
        said = msgspec.json.decode(answer, type=_Status)
    except msgspec.DecodeError:
        said = _Status(answer[:200].decode(errors="replace").strip())
    status = status or said.code
    message = f"cannot {action}: {said.message or f'HTTP status {status}'}"
    if said.reason == "AlreadyExists":
        return AlreadyExists(message, status)
    return _BY_STATUS.get(status, Rejected if 400 <= status < 500 else Unknown)(message, status)
