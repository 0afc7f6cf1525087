"""What can go wrong with a sandbox."""

from importlib.util import find_spec

from provisor.model.errors import ProvisorError


class SandboxError(ProvisorError):
    """The sandbox cannot be set up; the message says why and what to do."""


def require_extra() -> None:
    if missing := [module for module in ("cryptography", "psutil", "rattler") if find_spec(module) is None]:
        raise SandboxError(
            f"the sandbox needs {', '.join(missing)}. Install provisor again with its `sandbox` extra, "
            "for instance `pip install '.[sandbox]'` in a checkout."
        )
