"""Build the Dockerfile and run containers from it, with Docker, Podman or buildah."""

import os
import shutil
import subprocess
import uuid

import pytest

from tests.installing import ROOT

_ENGINES = ("docker", "podman", "buildah")


def _works(engine):
    """Docker's client is often there without an engine behind it."""
    return shutil.which(engine) and subprocess.run([engine, "info"], capture_output=True).returncode == 0


class Image:
    """The image, under a name of its own. `remove` deletes it and its containers."""

    def __init__(self):
        self._engine = os.environ.get("ENGINE") or next(filter(_works, _ENGINES), None)
        if not self._engine:
            pytest.fail(f"none of {', '.join(_ENGINES)} works here; install one, or start it", pytrace=False)
        self._name, self._containers = f"localhost/provisor-test:{uuid.uuid4().hex[:12]}", []
        base = [f"--build-arg=BASE={os.environ['BASE']}"] if os.environ.get("BASE") else []
        self._call("build", *base, f"--tag={self._name}", ROOT)

    def command(self, argv, env, mounts):
        """The command line that runs `argv` as the image's user, on this machine's network.

        `mounts` maps paths in the container to (folder, whether it may be written).
        """
        name = f"provisor-test-{uuid.uuid4().hex[:12]}"
        self._containers.append(name)
        flags = ["--network=host", "--cap-drop=ALL", *(f"--env={key}={value}" for key, value in env.items())]
        flags += [f"--volume={at}:{path}:{'rw' if rw else 'ro'},z" for path, (at, rw) in mounts.items()]
        if self._engine == "buildah":
            # It has no read-only root, but the image's user owns nothing there.
            self._call("from", "--pull-never", f"--name={name}", self._name)
            return ["buildah", "run", *flags, name, "--", *argv]
        flags += ["--read-only", f"--name={name}", f"--entrypoint={argv[0]}"]
        return [self._engine, "run", *flags, self._name, *argv[1:]]

    def remove(self):
        force = [] if self._engine == "buildah" else ["--force"]
        for name in self._containers:
            subprocess.run([self._engine, "rm", *force, name], capture_output=True)
        self._call("rmi", self._name)

    def _call(self, *arguments):
        done = subprocess.run([self._engine, *arguments], capture_output=True, text=True)
        assert done.returncode == 0, f"{self._engine} {arguments[0]} failed:\n{done.stdout}{done.stderr}"
