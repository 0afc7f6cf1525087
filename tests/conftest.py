"""Settings for every test: repeatable examples, and no way to reach a real cloud or cluster."""

import os

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("provisor.cloud.conformance")

settings.register_profile(
    "provisor", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("provisor")

for name in [name for name in os.environ if name.startswith("AWS_")]:
    del os.environ[name]
os.environ.update(
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    KUBECONFIG=os.devnull,
)


def pytest_collection_modifyitems(items):
    """Hand out the long end-to-end files first, so that the short ones even the workers out at the end."""
    items.sort(key=lambda item: "e2e" not in item.path.parts[-3:])
