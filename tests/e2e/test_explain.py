"""`provisor explain` on a live cluster, with no flag, agrees with the operator."""

from provisor.api.catalogs import write_catalog
from provisor.model.catalog import Catalog
from tests.builders import TYPES
from tests.e2e.harness import pod, provisioner, wait_for


def test_the_last_line_is_the_event_and_a_node_says_what_keeps_it(cluster):
    cluster.start_fake_cloud()
    cluster.start_operator("--max-machines=1", catalog=write_catalog(Catalog("test", TYPES)))
    cluster.apply(provisioner(), pod("kept", 1.5, annotations={"provisor.dev/do-not-disrupt": "true"}))
    [kept] = wait_for(cluster.running, "the first pod to run")
    wait_for(lambda: cluster.machines()[0]["status"]["phase"] == "Ready", "its Machine to be Ready")
    cluster.apply(pod("second", 3))
    [event] = wait_for(lambda: cluster.events("LimitReached"), "the second pod's event")

    lines = cluster.provisor("explain", "pod/second").stdout.splitlines()
    assert "  Provisioner general: 9 offerings" in lines
    assert lines[-1] == event["message"]
    assert "default/kept" in cluster.provisor("explain", f"node/{kept['spec']['nodeName']}").stdout
    missing = cluster.provisor("explain", "pod/secnd", check=False)
    assert missing.returncode == 2
    assert "default/second" in missing.stderr
