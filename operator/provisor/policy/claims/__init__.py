"""Turn device claims into counts, so that a decision treats them like any other resource."""

from provisor.policy.claims.counting import counted

__all__ = ["counted"]
