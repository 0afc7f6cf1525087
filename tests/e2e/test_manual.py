"""The API server accepts every manifest that the manual shows."""

import yaml

from tests.manual import blocks


def test_the_manifests_pass_strict_validation(cluster):
    documents = [each for _, text in blocks("yaml") for each in yaml.safe_load_all(text)]
    whole = [each for each in documents if each and "metadata" in each and each.get("kind") != "Catalog"]
    assert {"Provisioner", "PodGroup", "Queue"} <= {each["kind"] for each in whole}
    cluster.kubectl(
        "apply", "--dry-run=server", "--validate=strict", "-f", "-", input=yaml.safe_dump_all(whole)
    )
