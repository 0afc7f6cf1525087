"""Talk to the API server. This is the only package that imports `kubernetes`."""

from provisor.kube import kinds
from provisor.kube.client import Body, Client, Listing
from provisor.kube.election import Elector
from provisor.kube.errors import (
    AlreadyExists,
    Conflict,
    Forbidden,
    Gone,
    Invalid,
    KubeError,
    NoCluster,
    NotFound,
    Rejected,
    TooManyRequests,
    Unauthorized,
    Unknown,
)
from provisor.kube.kinds import Kind
from provisor.kube.session import Credentials
from provisor.kube.watch import Mirror, Sink, Watcher

__all__ = [
    "AlreadyExists",
    "Body",
    "Client",
    "Conflict",
    "Credentials",
    "Elector",
    "Forbidden",
    "Gone",
    "Invalid",
    "Kind",
    "KubeError",
    "Listing",
    "Mirror",
    "NoCluster",
    "NotFound",
    "Rejected",
    "Sink",
    "TooManyRequests",
    "Unauthorized",
    "Unknown",
    "Watcher",
    "kinds",
]
