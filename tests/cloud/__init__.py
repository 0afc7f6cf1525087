import pytest

pytest.register_assert_rewrite("provisor.cloud.conformance")
