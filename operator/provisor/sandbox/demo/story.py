"""The demo's steps. Each runs the commands that it shows, and reports only what it then sees."""

import json
import math
import os
import shlex
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from provisor.cloud import fake
from provisor.sandbox.cluster import PROVISOR, Sandbox
from provisor.sandbox.demo.scene import Camera, Scene
from provisor.sandbox.demo.view import View, per_hour
from provisor.sandbox.errors import SandboxError
from provisor.sandbox.processes import check_alive

_BOOT_SECONDS = 3.0
_STEP_SECONDS = 180.0
_FRAME_SECONDS = 0.125
# Longer than the examples' consolidateAfter, so that a pause between two moves is not taken for the end.
_QUIET_SECONDS = 4.5

_SERVICES = ("examples/provisioners.yaml", "examples/web.yaml")
_SERVICE_PODS, _WORKERS = 60, 4
_FEWER = {"web": 6, "api": 3, "cache": 1}


class Story:
    def __init__(self, sandbox: Sandbox, view: View, reading_seconds: float) -> None:
        self._sandbox = sandbox
        self._view = view
        self._reading_seconds = reading_seconds
        self._camera = Camera()

    def tell(self, *, to_the_end: bool) -> None:
        steps = [self._buy, self._hold, self._admit, self._reclaim, self._shrink]
        steps += [self._end] if to_the_end else []
        fake.on_cluster(self._sandbox.client).set_faults(boot_seconds=_BOOT_SECONDS)
        with self._camera.following(self._sandbox.client), self._view.showing():
            for step in steps:
                outcome = step()
                self._view.conclude(self._camera.scene(), outcome)
                self._linger()

    def _buy(self) -> str:
        self._view.heading(
            "1. Buy", f"Three services ask for {_SERVICE_PODS} pods, and the cluster has no node."
        )
        self._kubectl(f"apply -f {_SERVICES[0]} -f {_SERVICES[1]}")
        with ThreadPoolExecutor(1) as pool:
            plan = pool.submit(self._run, *PROVISOR, "plan", *_SERVICES, "-o", "json")
            scene = self._until(
                "the services to run",
                lambda scene: scene.settled and len(scene.pods) == _SERVICE_PODS and plan.done(),
            )
        # Rounded up, a bound would no longer be one.
        bound = math.floor(100 * json.loads(plan.result())["lowerBoundPerHour"]) / 100
        return f"{_running(scene)}\nProven: no plan for these pods costs less than {per_hour(bound)}."

    def _hold(self) -> str:
        self._view.heading(
            "2. Hold a gang", "A training job needs 16 GPUs at once. Its Provisioner may buy 8."
        )
        self._kubectl("apply -f examples/gang.yaml")
        scene = self._until(
            "the gang to be held", lambda scene: scene.count("gated") == _WORKERS and bool(scene.held_because)
        )
        self._view.say(f"PodGroup train: {scene.held_because}", "yellow")
        self._linger()
        spent = self._camera.scene().bought_by("gpu").cost
        return (
            f"Its {_WORKERS} pods are held, and {per_hour(spent)} goes to GPUs. Half a gang would only idle."
        )

    def _admit(self) -> str:
        self._view.heading("3. Admit it", "Raise the limit. Its pods wait until all its machines are ready.")
        self._kubectl(
            """patch provisioner gpu --type merge -p '{"spec":{"limits":{"nvidia.com/gpu":"16"}}}'"""
        )
        scene = self._until("the gang to run", lambda scene: scene.settled)
        return f"The gang was admitted and started whole, on {_fleet(scene.bought_by('gpu'))}."

    def _reclaim(self) -> str:
        self._view.heading("4. Reclaim", "Another team deserves 8 of those GPUs, and no more may be bought.")
        before = {machine.name for machine in self._camera.scene().machines}
        self._kubectl("apply -f examples/reclaim.yaml")
        scene = self._until(
            "the share to be reclaimed",
            lambda scene: (
                scene.apps().get("tune") == {"running": 2} and "running" not in scene.apps().get("train", ())
            ),
        )
        new = sum(machine.name not in before for machine in scene.bought_by("gpu").machines)
        return f"The borrower was evicted whole. The owner runs on its machines, and {new} were bought."

    def _shrink(self) -> str:
        self._view.heading("5. Shrink", "The jobs end and traffic falls. Pods move to cheaper machines.")
        before = self._camera.scene()
        self._kubectl("delete -f examples/gang.yaml -f examples/reclaim.yaml")
        for name, replicas in _FEWER.items():
            self._kubectl(f"scale deployment {name} --replicas {replicas}")
        half = before.bought_by("general").cost / 2
        scene = self._until(
            "the bill to fall",
            lambda scene: scene.settled and len(scene.pods) == sum(_FEWER.values()) and scene.cost <= half,
            lasting=_QUIET_SECONDS,
        )
        return f"{_running(scene)} The bill was {per_hour(before.cost)}."

    def _end(self) -> str:
        self._view.heading("6. Scale to zero", "With no pods left, every machine is given back.")
        self._kubectl("scale deployment --all --replicas 0")
        scene = self._until("the machines to go", lambda scene: not scene.machines)
        return f"No machine is left, and the bill is {per_hour(scene.cost)}."

    def _until(self, what: str, reached: Callable[[Scene], bool], lasting: float = 0.0) -> Scene:
        unmet_at = time.monotonic()
        deadline = unmet_at + _STEP_SECONDS
        while True:
            self._view.update(scene := self._camera.scene())
            if not reached(scene):
                unmet_at = time.monotonic()
            elif time.monotonic() - unmet_at >= lasting:
                return scene
            check_alive(self._sandbox.servers.values())
            if time.monotonic() > deadline:
                raise self._sandbox.servers["operator"].failure(f"left the demo waiting for {what}")
            time.sleep(_FRAME_SECONDS)

    def _linger(self) -> None:
        self._until("the reader", lambda _: True, lasting=self._reading_seconds)

    def _kubectl(self, arguments: str) -> None:
        self._view.command(f"kubectl {arguments}")
        self._run(str(self._sandbox.folder.tools / "kubectl"), *shlex.split(arguments))

    def _run(self, *argv: str) -> str:
        folder = self._sandbox.folder
        env = {
            "KUBECONFIG": str(folder.kubeconfig),
            "KUBECACHEDIR": str(folder.state / "cache"),
            "KUBERC": "off",
        }
        try:
            done = subprocess.run(argv, cwd=_home(), env=os.environ | env, capture_output=True, text=True)
        except OSError as error:
            raise SandboxError(f"the demo cannot run {Path(argv[0]).name}: {error.strerror}") from error
        if done.returncode:
            raise SandboxError(f"`{shlex.join(argv)}` failed: {done.stderr.strip()}")
        return done.stdout


def _home() -> Path:
    """The folder that holds examples/: this package in a wheel, and the repository in a checkout."""
    return next(folder for folder in Path(__file__).parents if (folder / _SERVICES[0]).exists())


def _fleet(scene: Scene) -> str:
    count = len(scene.machines)
    return f"{count} machine{'s' * (count != 1)} for {per_hour(scene.cost)}"


def _running(scene: Scene) -> str:
    return f"{scene.count('running')} pods run on {_fleet(scene)}."
