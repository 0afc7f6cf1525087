from provisor.cloud.conformance import ProviderSuite


class TestEc2(ProviderSuite):
    """Its `rig` is the fixture that the other tests of EC2 use."""
