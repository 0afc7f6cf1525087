"""Device claims under the real API server and scheduler."""

import json

from provisor.cloud.fake import on_cluster
from provisor.kube import kinds
from provisor.model import keys
from tests.claims import (
    COMMON,
    MIXED,
    PLAIN,
    M,
    S,
    catalog,
    claim,
    devices,
    own,
    pod,
    pod_group,
    pods,
    provisioner,
    shared,
    template,
)
from tests.e2e import fleet
from tests.e2e.harness import wait_for
from tests.e2e.test_gangs import wait_until


def test_pods_and_gangs_with_claims_run_on_what_plan_said_and_the_machines_go_afterwards(cluster):
    sold = catalog(PLAIN, S, M, MIXED | {"offerings": [{"zone": "a", "price": 1.9}]})
    background = *COMMON, template("three", devices(3)), claim("one"), pod_group("job", 3)
    demand = [
        *pods(2, "sharing", shared("one")),
        # The large card comes first in its slice, so a pod for any would take it from the one that needs it.
        pod("a-any", own("any"), cpu="4", nodeSelector={keys.INSTANCE_TYPE: "mixed"}),
        pod("b-large", own("large")),
        pod("job-any", own("any"), cpu="4", group="job", nodeSelector={keys.INSTANCE_TYPE: "mixed"}),
        pod("job-large", own("large"), group="job"),
        pod("job-three", own("three"), group="job"),
    ]
    owner = provisioner(
        disruption={
            "consolidateAfter": "1s",
            "consolidationPolicy": "WhenEmpty",
            "budgets": [{"nodes": "100%"}],
        }
    )
    file = cluster.dir / "claims.json"
    file.write_text(
        json.dumps({"apiVersion": "v1", "kind": "List", "items": [sold, owner, *background, *demand]})
    )
    planned = json.loads(cluster.provisor("plan", str(file), "-o", "json").stdout)
    types = sorted(each["instanceType"] for each in planned["machines"])
    assert types == ["m", "mixed", "mixed"]

    cluster.gate_gangs()
    cluster.start_fake_cloud()
    cloud = on_cluster(cluster.client)
    cloud.set_faults(device_seconds=2)
    operator = cluster.start_operator("--batch-idle=4s", "--batch-max=60s", catalog=sold)
    cluster.apply(owner, *background)
    wait_until(cluster, "job", phase="Inqueue")
    cluster.apply(*demand)
    fleet.settle(cluster, cloud, len(demand))
    assert sorted(each["metadata"]["labels"][keys.INSTANCE_TYPE] for each in cluster.nodes()) == types
    assert len(cloud.instances()) == len(types) and not cluster.events("ReservationExpired")

    cluster.apply(pod("lost", own("absent")))
    (blocked,) = wait_for(lambda: cluster.events("Blocked"), "a reason for the pod with no template")
    assert "ResourceClaimTemplate absent" in blocked["message"]

    for each in cluster.pods():
        cluster.client.delete(kinds.POD, each["metadata"]["name"], "default", grace=0)
    wait_for(lambda: not cluster.machines() and not fleet.live(cloud), "the machines to go", 120)
    fleet.assert_no_fault(operator)
