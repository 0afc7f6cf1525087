"""The operating systems that a node can boot: where their images are, and how each is told to join."""

from provisor.cloud.ec2.families import al2, al2023, bottlerocket, custom
from provisor.cloud.ec2.families.family import Boot, Cluster, Family, OwnSettings

FAMILIES = {each.name: each for each in (al2023.FAMILY, bottlerocket.FAMILY, al2.FAMILY, custom.FAMILY)}

__all__ = ["FAMILIES", "Boot", "Cluster", "Family", "OwnSettings"]
