"""Follow the Dockerfile with no container engine: its steps, its environment and its entry point."""

import json
import os
import re
import shlex
import subprocess
import tomllib

from tests import installing
from tests.installing import ROOT

PREFIX = "/opt/provisor"


class Image:
    """The Dockerfile's stages, with a folder standing for the root and this machine for the base image."""

    def __init__(self, root):
        self.root, self.prefix = root, root / PREFIX.lstrip("/")
        base = root / "base"
        base.mkdir()
        (base / "python").symlink_to(installing.python())
        self._env = {"PATH": f"{base}:{os.defpath}", **installing.OFFLINE}
        self._stages, self._stage, self._workdir = {}, "", root
        text = re.sub(r"^#.*|\\\n", "", (ROOT / "Dockerfile").read_text(), flags=re.MULTILINE)
        text = re.sub(r"(?<=[ =])(?=/(opt|build)\b)", str(root), text)
        for line in filter(None, text.splitlines()):
            instruction, _, rest = line.partition(" ")
            if instruction not in ("ARG", "USER", "EXPOSE", "CMD"):
                getattr(self, f"_do_{instruction.lower()}")(rest)

    def start(self, *arguments, **env):
        argv = [*self._entry, *map(str, arguments)]
        return subprocess.run(argv, env=self._env | env, cwd=self.root, capture_output=True, text=True)

    def _do_from(self, rest):
        self._stages[self._stage] = self._env
        parent, _, self._stage = rest.partition(" AS ")
        self._env = self._stages.get(parent, self._env)

    def _do_env(self, rest):
        pairs = (pair.partition("=") for pair in shlex.split(rest))
        self._env = self._env | {name: value.replace("$PATH", self._env["PATH"]) for name, _, value in pairs}

    def _do_workdir(self, rest):
        self._workdir = self.root / rest
        self._workdir.mkdir()

    def _do_copy(self, rest):
        *sources, target = rest.split()
        if sources[0].startswith("--from="):
            assert sources[1:] == [target] == [str(self.prefix)]
            self._workdir.rename(self.root / "left-behind")
            return
        for source in sources:
            assert f"!{source}" in (ROOT / ".dockerignore").read_text().split()
            name = (ROOT / source).name if target in (".", "./") else target
            installing.copy(ROOT / source, self._workdir / name)

    def _do_run(self, rest):
        done = subprocess.run(
            rest, shell=True, env=self._env, cwd=self._workdir, capture_output=True, text=True
        )
        assert done.returncode == 0, f"{rest}\n{done.stdout}{done.stderr}"
        if " venv " in rest:
            project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
            installing.lend(self.prefix, [*project["dependencies"], *project["optional-dependencies"]["ec2"]])
            installing.lend_kernels(self.prefix / "kernels")

    def _do_entrypoint(self, rest):
        self._entry = json.loads(rest)


def test_the_image_plans_from_a_read_only_root_without_compiling(tmp_path):
    def stamps():
        # Links lead to the packages of the running tests, where other workers write bytecode.
        return {path: path.lstat().st_mtime_ns for path in tmp_path.rglob("*")}

    image = Image(tmp_path)
    (home := tmp_path / "home").mkdir()
    subprocess.run(["chmod", "-R", "a-w", tmp_path], check=True)
    before = stamps()
    files = (ROOT / "examples" / name for name in ("provisioners.yaml", "web.yaml"))
    done = image.start("plan", *files, HOME=str(home), NUMBA_DEBUG_CACHE="1", NUMBA_DEBUG_FRONTEND="1")
    after = stamps()
    subprocess.run(["chmod", "-R", "u+w", tmp_path], check=True)
    assert done.returncode == 0, done.stderr
    assert f"data loaded from '{image.prefix}/kernels" in done.stdout
    assert "IR DUMP" not in done.stdout, "a kernel was compiled that warm() had not cached"
    # Modes do not bind root, so also see that nothing changed.
    assert after == before
