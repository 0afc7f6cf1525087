"""Finding the control plane's programs, and saying why when they cannot be had."""

import pytest

from provisor.sandbox import programs
from provisor.sandbox.errors import SandboxError


def test_another_folder_of_programs_is_used_once_it_is_complete(tmp_path, monkeypatch):
    monkeypatch.setenv("PROVISOR_SANDBOX_BIN", str(tmp_path))
    for name in ("kube-apiserver", "kube-scheduler", "kube-controller-manager"):
        (tmp_path / name).touch(mode=0o755)
    with pytest.raises(SandboxError, match="has no executable etcd"):
        programs.locate()
    (tmp_path / "etcd").touch(mode=0o755)
    assert programs.locate() == tmp_path


def test_a_failed_download_gives_its_cause_and_the_way_around_and_is_tried_again(tmp_path, monkeypatch):
    async def offline(prefix, downloads):
        prefix.mkdir(exist_ok=True)
        raise RuntimeError("dns error")

    monkeypatch.delenv("PROVISOR_SANDBOX_BIN", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(programs, "_install", offline)
    for _ in range(2):
        with pytest.raises(SandboxError, match=r"conda-forge.*dns error.*PROVISOR_SANDBOX_BIN"):
            programs.locate()
