"""Installed away from the checkout, every command works, the demo included."""

import json
import os
import re
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import psutil
import pytest
import yaml

from provisor.cli.main import COMMANDS
from provisor.sandbox import processes
from provisor.sandbox.folder import Folder
from tests import installing
from tests.cloud.ec2 import account
from tests.e2e.harness import wait_for
from tests.installing import ROOT

NODE_POOL = """
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: moved}
spec: {template: {spec: {requirements: [{key: kubernetes.io/arch, operator: In, values: [amd64]}]}}}
"""


class Installation:
    """An environment with provisor's wheel in it, and a user's folder to work in."""

    def __init__(self, root):
        self.source, self.venv, self.work, self.tmp = (
            root / name for name in ("source", "venv", "work", "tmp")
        )
        for name in ("pyproject.toml", "README.md", ".gitignore", "operator", "examples"):
            installing.copy(ROOT / name, self.source / name)
        installing.copy(ROOT / "examples", self.work / "mine")
        self.tmp.mkdir()
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
        self.env |= installing.OFFLINE | {
            "PATH": f"{self.venv / 'bin'}:{os.environ['PATH']}",
            "NUMBA_CACHE_DIR": str(root / "kernels"),
            "KUBECACHEDIR": str(root / "kubectl"),
            "TMPDIR": str(self.tmp),
        }
        self.ran = set()

        subprocess.run([installing.python(), "-m", "venv", "--without-pip", self.venv], check=True)
        project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
        extras = [line for lines in project["optional-dependencies"].values() for line in lines]
        installing.lend(self.venv, ["pip", *project["dependencies"], *extras])
        installing.lend_kernels(root / "kernels")
        subprocess.run(
            [sys.executable, "-m", "hatchling", "build", "-t", "wheel"], cwd=self.source, check=True
        )
        (wheel,) = self.source.glob("dist/*.whl")
        self.shell(f"python -m pip install --no-compile '{wheel}[ec2,sandbox]'")

    def shell(self, line):
        self.ran.update(re.findall(r"\bprovisor ([a-z-]+)", line))
        done = subprocess.run(
            ["sh", "-ec", line], env=self.env, cwd=self.work, capture_output=True, text=True, timeout=600
        )
        assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
        return done.stdout


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    return Installation(tmp_path_factory.mktemp("installed"))


def test_a_git_url_installs_the_same_files_as_the_wheel(installed):
    settings = "-c user.name=test -c user.email=test@example.test -c commit.gpgsign=false"
    git = f"git -C '{installed.source}' {settings}"
    installed.shell(f"{git} init -q; {git} add .; {git} commit -qm Source")
    url = f"git+{installed.source.as_uri()}"
    installed.shell(f"python -m pip install --no-compile --no-deps --target from-git '{url}'")
    from_wheel = installing.contents(installing.site_packages(installed.venv) / "provisor")
    assert installing.contents(installed.work / "from-git" / "provisor") == from_wheel
    assert installed.shell("PYTHONPATH=from-git from-git/bin/provisor --version").startswith("provisor 0")


def test_every_command_works(installed):
    shell = installed.shell
    (installed.work / "pool.yaml").write_text(NODE_POOL)
    (installed.work / "trace.csv").write_text(
        "cpu_milli,memory_mib,creation_time,deletion_time\n500,512,0,900\n"
    )
    installed.env |= account.environment()
    (installed.work / "catalog.yaml").write_text(shell("provisor catalog --provider fake"))
    files = "mine/provisioners.yaml mine/web.yaml --catalog catalog.yaml"
    assert len(json.loads(shell(f"provisor plan {files} -o json"))["placements"]) == 60
    assert "</html>" in shell(f"provisor plan {files} -o html")
    assert yaml.safe_load(shell("provisor import karpenter pool.yaml"))["kind"] == "Provisioner"
    assert "ec2:CreateFleet" in shell("provisor iam-policy --cluster-name prod")
    assert (
        json.loads(shell("provisor bench --mix plain --pods 50 --runs 1 -o json"))["cases"][0]["placed"] == 50
    )
    assert "</html>" in shell("provisor simulate trace.csv -o html")
    assert "has no instance" in shell("provisor orphans --cluster unused --region us-east-1")

    access = shell("provisor sandbox up --dir box --catalog catalog.yaml")
    try:
        assert re.fullmatch(r"export KUBECONFIG=\S+\nexport PATH=\S+\n", access)
        shell(
            f"{access} kubectl apply -f mine/provisioners.yaml -f mine/gang.yaml; kubectl run one --image=app"
        )
        shell(f"{access} kubectl wait pod/one --for=condition=Ready --timeout=120s")
        assert "nvidia.com/gpu" in shell(f"{access} provisor explain podgroup/train")
        assert "No fault" in shell(f"{access} provisor status")
        shell(f"{access} provisor dump > dump.json")
        bill = json.loads(shell("provisor cost dump.json --catalog catalog.yaml -o json"))["costPerHour"]
        repacked = json.loads(shell("provisor plan dump.json --catalog catalog.yaml --repack -o json"))
        assert repacked["currentCostPerHour"] == bill > 0
        assert shell(f"{access} provisor release --dry-run").count("ungated") == 4
        shell(f"{access} provisor uninstall --drain")
        assert shell(f"{access} kubectl get nodes,machines,provisioners -o name") == ""
        started = processes.running(Folder(installed.work / "box").registry)
        for process in started:
            if "provisor" in (argv := process.cmdline()):
                assert Path(argv[0]).is_relative_to(installed.venv)
                installed.ran.add(argv[argv.index("provisor") + 1])
    finally:
        shell("provisor sandbox down --dir box")
    assert not any(map(processes.lives, started))
    assert set(COMMANDS) - installed.ran == {"demo"}


def test_the_demo_holds_admits_and_starts_a_gang_and_ends_with_no_bill(installed):
    shown = " ".join(installed.shell("provisor demo").split())
    story = (
        r"60 pods run on \d+ machines for \$([\d.]+)/h\."
        r" Proven: no plan for these pods costs less than \$([\d.]+)/h"
        r".* PodGroup train: .*nvidia.com/gpu.* Its 4 pods are held, and \$0\.00/h goes to GPUs"
        r".* admitted and started whole.* evicted whole\. The owner runs on its machines, and 0 were bought"
        r".* 10 pods run on \d+ machines? for \$([\d.]+)/h"
        r".* No machine is left, and the bill is \$0\.00/h"
    )
    told = re.search(story, shown)
    assert told, shown
    bill, bound, later = map(float, told.groups())
    assert later < bill and bound <= bill
    assert "\x1b" not in shown and not list(installed.tmp.iterdir())


def test_ctrl_c_in_the_demo_leaves_nothing(installed):
    argv = [installed.venv / "bin" / "provisor", "demo", "--keep"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    # A suite that runs in the background ignores SIGINT, and its children would too. A terminal's do not.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        demo = subprocess.Popen(argv, env=installed.env, cwd=installed.work, **pipes)
    finally:
        signal.signal(signal.SIGINT, inherited)
    try:
        children = psutil.Process(demo.pid).children
        wait_for(lambda: len(children()) >= 3, "the control plane to be starting", timeout=300)
        started = children()
        demo.send_signal(signal.SIGINT)
        assert "Traceback" not in demo.communicate(timeout=120)[0]
        assert not any(map(processes.lives, started)) and not list(installed.tmp.iterdir())
    finally:
        demo.kill()
        demo.communicate()
        for root in installed.tmp.glob("provisor-demo-*"):
            Folder(root).clear()
