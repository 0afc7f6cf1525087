"""Turn Karpenter's NodePools, node classes and old Provisioners into our Provisioners."""

from provisor.api.karpenter.classes import Options
from provisor.api.karpenter.findings import Finding, Outcome
from provisor.api.karpenter.pools import KINDS, POOL_LABELS, POOLS, Imported, convert

__all__ = ["KINDS", "POOLS", "POOL_LABELS", "Finding", "Imported", "Options", "Outcome", "convert"]
