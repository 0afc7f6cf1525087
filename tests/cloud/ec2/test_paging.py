"""moto sends everything on one page, so these answers are stubbed."""

from contextlib import contextmanager
from datetime import UTC, datetime

import pytest
from botocore.stub import Stubber

from provisor.cloud import CloudError, Options
from provisor.cloud.ec2.cache import Cache
from provisor.cloud.ec2.instances import Instances
from provisor.cloud.ec2.market import MarketReader
from provisor.cloud.ec2.prices import spot_prices
from provisor.model.catalog import Scope
from tests.cloud.ec2.account import CLUSTER
from tests.cloud.ec2.test_shapes import described


@contextmanager
def stubbed(aws):
    client, _ = aws._method("ec2:DescribeInstances")
    with Stubber(client) as stubber:
        yield stubber
        stubber.assert_no_pending_responses()


def test_a_listing_whose_second_page_fails_is_no_listing(rig):
    rig.start().launch(rig.request())
    first, aws = rig.account.ec2.describe_instances()["Reservations"], rig.aws()
    with stubbed(aws) as stubber, pytest.raises(CloudError, match="ec2:DescribeInstances failed"):
        stubber.add_response("describe_instances", {"Reservations": first, "NextToken": "more"})
        stubber.add_client_error("describe_instances", "InternalError", http_status_code=500)
        Instances(aws, rig.clock, CLUSTER, None).all()


def test_types_come_from_every_page_and_an_empty_answer_does_not_replace_them(rig):
    aws = rig.aws()
    market = MarketReader(aws, Cache(rig.clock), rig.clock, Options())
    with stubbed(aws) as stubber:
        stubber.add_response(
            "describe_instance_types", {"InstanceTypes": [described("m5.large")], "NextToken": "a"}
        )
        stubber.add_response("describe_instance_types", {"InstanceTypes": [described("c5.large")]})
        stubber.add_response("describe_instance_types", {"InstanceTypes": []})
        for _ in range(2):
            assert market.shapes().keys() == {"m5.large", "c5.large"}
            rig.clock.now += 86_400


def test_the_newest_spot_price_counts_whichever_page_it_is_on(rig):
    def page(hour, price, **more):
        entry = {"InstanceType": "m5.large", "AvailabilityZone": "a", "SpotPrice": price}
        return {"SpotPriceHistory": [entry | {"Timestamp": datetime(2026, 1, 1, hour, tzinfo=UTC)}], **more}

    aws = rig.aws()
    with stubbed(aws) as stubber:
        for each in (page(1, "0.01", NextToken="a"), page(3, "0.03", NextToken="b"), page(2, "0.02")):
            stubber.add_response("describe_spot_price_history", each)
        assert spot_prices(aws, rig.clock()) == {Scope("m5.large", "a", "spot"): 0.03}
