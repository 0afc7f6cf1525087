"""How one replica of the operator is set up."""

import os
import secrets
import socket
from dataclasses import dataclass, field
from pathlib import Path

from provisor.model.settings import Settings

LEASE, SHADOW_LEASE = "provisor", "provisor-shadow"


def identity() -> str:
    """Never the same twice: a restarted pod has its old name, and must not inherit the old one's Lease."""
    return f"{socket.gethostname()}_{os.getpid()}_{secrets.token_hex(4)}"


@dataclass(frozen=True)
class Webhook:
    port: int
    certificate: Path
    key: Path
    exempt: tuple[str, ...]  # namespaces


@dataclass(frozen=True)
class Config:
    settings: Settings = field(default_factory=Settings)
    shadow: bool = False
    batch_idle: float = 1.0
    batch_max: float = 10.0
    address: str = ""  # every address, of both families
    probe_port: int = 8080
    webhook: Webhook | None = None

    @property
    def lease(self) -> str:
        """A shadow neither waits for nor holds up an operator that is active."""
        return SHADOW_LEASE if self.shadow else LEASE

    @property
    def gates(self) -> bool:
        """Whether we would ever remove a gate. If not, we must add none."""
        return self.settings.steering and not self.shadow and not self.settings.observe_volcano
