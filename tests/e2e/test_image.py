"""Build the image, and run the chart's containers from it as a kubelet would. Run by `make test-image`."""

import json
import shutil
from urllib.parse import urlsplit

import pytest

from provisor.kube import kinds
from tests.cloud.ec2 import account
from tests.e2e.containers import Image
from tests.e2e.harness import wait_for
from tests.e2e.test_chart import EXAMPLES, NAMESPACE, Release

pytestmark = pytest.mark.image
# In the image /var/run is a link to /run, which buildah would follow on this machine.
SERVICE_ACCOUNT = "/run/secrets/kubernetes.io/serviceaccount"


@pytest.fixture(scope="module")
def image():
    image = Image()
    yield image
    image.remove()


def shared(folder, writable=False):
    """A mount of the folder, opened to the image's user."""
    folder.chmod(0o777 if writable else 0o755)
    for file in folder.iterdir():
        file.chmod(0o644)
    return folder, writable


class ReleaseInContainers(Release):
    """Its containers run in the image, and log in as pods do: with no kubeconfig."""

    def __init__(self, cluster, image):
        super().__init__(cluster)
        self._image, self.started = image, []

    def start(self, name):
        spec = self._client.get(kinds.DEPLOYMENT, name, NAMESPACE)["spec"]["template"]["spec"]
        (container,) = spec["containers"]
        volumes = {volume["name"]: volume for volume in spec.get("volumes", ())}
        mounts = {
            mount["mountPath"]: shared(self._mounted(volumes[mount["name"]]), not mount.get("readOnly"))
            for mount in container.get("volumeMounts", ())
        }
        mounts[SERVICE_ACCOUNT] = shared(self._credentials(spec["serviceAccountName"]))
        server = urlsplit(self._cluster.sandbox.server)
        env = {"KUBERNETES_SERVICE_HOST": server.hostname, "KUBERNETES_SERVICE_PORT": server.port}
        argv = self._image.command([*container["command"], *container["args"]], env, mounts)
        self.started.append(self._cluster.spawn(name, *argv))
        return self.started[-1]

    def _credentials(self, name):
        (folder := self._cluster.dir / f"{name}-account").mkdir()
        token = self._cluster.kubectl("create", "token", name, "-n", NAMESPACE).strip()
        (folder / "token").write_text(token)
        (folder / "namespace").write_text(NAMESPACE)
        shutil.copy(self._cluster.sandbox.certificate, folder / "ca.crt")
        return folder


@pytest.fixture
def release(image, cluster):
    release = ReleaseInContainers(cluster, image)
    yield release
    for process in release.started:
        # An engine passes this signal on to its container, and cannot pass on a kill.
        process.stop()


def test_the_charts_containers_get_a_service_and_a_gang_their_nodes(cluster, release):
    release.helm("install")
    release.start("provisor-fake-cloud")
    release.start_operator()
    release.route_webhook()
    cluster.apply(*((EXAMPLES / name).read_text() for name in ("provisioners.yaml", "web.yaml", "gang.yaml")))
    cluster.kubectl("patch", "provisioners.provisor.dev/gpu", "--type=merge", '-p={"spec":{"limits":null}}')
    wait_for(lambda: len(cluster.running()) == 64, "the service and the gang to run", timeout=300)
    assert all(process.alive() for process in release.started)
    assert release.refusals() == 0


def test_the_image_plans_as_its_user_without_compiling(image, cluster):
    assert cluster.run(*image.command(["id", "-u"], {}, {})).stdout.strip() == "65532"
    mounts = {"/input": shared(shutil.copytree(EXAMPLES, cluster.dir / "input"))}
    plan = ["provisor", "plan", "/input/provisioners.yaml", "/input/web.yaml"]
    done = cluster.run(*image.command(plan, {}, mounts))
    assert "per hour" in done.stdout and "compiling" not in done.stderr


def test_the_image_can_call_ec2(image, cluster):
    env = account.environment() | {key: value for key, value in cluster.env.items() if key.startswith("AWS_")}
    argv = image.command(["provisor", "orphans", f"--region={account.REGION}", "-o", "json"], env, {})
    assert json.loads(cluster.run(*argv).stdout).keys() == {"instances", "launchTemplates"}
