"""The one gateway to AWS. Every failure leaves it as a CloudError that names the action and the fix."""

import os
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from provisor.cloud.ec2.errors import TRANSIENT, explain
from provisor.cloud.provider import CloudError
from provisor.model.errors import InvalidInput, ProvisorError
from provisor.model.instances import Failure, FailureKind

Json = dict[str, Any]

_REGION = re.compile(r"[a-z]{2,4}(-[a-z]+)+-[0-9]+")
_PARTITIONS = {"cn-": "aws-cn", "us-gov-": "aws-us-gov", "eusc-": "aws-eusc"}
_PRICING_REGIONS = {"ap": "ap-south-1", "cn": "cn-northwest-1", "eu": "eu-central-1"}
_MOST_FILTER_VALUES = 190  # of the 200 that one call may carry
_NO_CREDENTIALS = (
    "no AWS credentials were found; set AWS_PROFILE or the access key variables, or give the "
    "ServiceAccount a role through EKS Pod Identity or IRSA"
)


def check_region(region: str) -> str:
    if not _REGION.fullmatch(region):
        cause = f"{region!r} is not an AWS region" if region else "no AWS region is set"
        raise InvalidInput(field="--region", cause=cause, fix="give one such as us-east-1")
    return region


def partition_of(region: str) -> str:
    return next((name for prefix, name in _PARTITIONS.items() if region.startswith(prefix)), "aws")


def where(name: str, *values: str) -> Json:
    """One of EC2's filters."""
    return {"Name": name, "Values": list(values)}


def in_chunks(values: Sequence[str]) -> Iterator[Sequence[str]]:
    for start in range(0, len(values), _MOST_FILTER_VALUES):
        yield values[start : start + _MOST_FILTER_VALUES]


class Aws:
    """Calls block, and are named as IAM names them: `ec2:CreateFleet`. Any thread may make them."""

    def __init__(self, region: str, *, attempts: int = 3) -> None:
        try:
            import boto3
            from botocore.config import Config
            from botocore.exceptions import BotoCoreError
        except ImportError:
            raise ProvisorError("the ec2 provider needs boto3; run: pip install 'provisor[ec2]'") from None
        try:
            self.session = boto3.Session()
            region = region or os.environ.get("AWS_REGION") or self.session.region_name or ""
        except BotoCoreError as error:
            raise ProvisorError(f"AWS's settings cannot be used: {error}; check AWS_PROFILE") from None
        self.region = check_region(region)
        self._config = Config(
            connect_timeout=5,
            read_timeout=60,
            retries={"mode": "standard", "total_max_attempts": attempts},
            max_pool_connections=16,
            user_agent_extra="provisor",
        )
        self._lock = threading.Lock()
        self._clients: dict[str, Any] = {}

    def call(self, action: str, **parameters: Any) -> Json:
        with self._translating(action):
            client, method = self._method(action)
            answer: Json = getattr(client, method)(**parameters)
        return answer

    def pages(self, action: str, key: str, **parameters: Any) -> Iterator[Any]:
        """The items under `key` on every page. It raises part of the way through if a page fails."""
        with self._translating(action):
            client, method = self._method(action)
            for page in client.get_paginator(method).paginate(**parameters):
                yield from page.get(key, ())

    def _method(self, action: str) -> tuple[Any, str]:
        from botocore import xform_name
        from botocore.exceptions import NoCredentialsError

        service, operation = action.split(":")
        with self._lock:
            if service not in self._clients:
                # A client that is made without credentials never looks for them again.
                if self.session.get_credentials() is None:
                    raise NoCredentialsError
                region = self.region
                if service == "pricing":
                    region = _PRICING_REGIONS.get(region.partition("-")[0], "us-east-1")
                self._clients[service] = self.session.client(service, region, config=self._config)
            return self._clients[service], xform_name(operation)

    @contextmanager
    def _translating(self, action: str) -> Iterator[None]:
        from botocore import exceptions
        from botocore.parsers import ResponseParserError

        try:
            yield
            return
        except exceptions.ClientError as error:
            said, status = (
                error.response.get("Error", {}),
                error.response["ResponseMetadata"]["HTTPStatusCode"],
            )
            code = said.get("Code") or str(status)
            unsure, cause = (
                code in TRANSIENT or status >= 500,
                explain(code, said.get("Message") or "", action),
            )
            if not action.endswith(f":{error.operation_name}"):
                # botocore logs in on the way, and no policy of ours would help with that.
                cause = f"logging in failed ({error.operation_name}: {code}); check the role's trust policy"
        except (exceptions.NoCredentialsError, exceptions.PartialCredentialsError):
            unsure, code, cause = False, "NoCredentials", _NO_CREDENTIALS
        except (exceptions.ConnectionError, exceptions.HTTPClientError, ResponseParserError) as error:
            unsure, code = True, "Unreachable"
            said = str(error).partition("\n")[0].rstrip(":")
            cause = f"{said}; check --region, and that this network reaches the service"
        except exceptions.BotoCoreError as error:
            unsure = not isinstance(error, exceptions.ParamValidationError)
            code, cause = type(error).__name__, f"{error}; check AWS's credentials and settings"
        kind = FailureKind.UNKNOWN if unsure else FailureKind.CONFIG
        raise CloudError(Failure(kind, code, f"{action} failed in {self.region}: {cause}"))
