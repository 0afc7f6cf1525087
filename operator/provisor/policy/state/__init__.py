"""The state that the stages of one decision share: the cluster, its nominations, and the changes."""

from provisor.policy.state.changes import Changes
from provisor.policy.state.cluster import Cluster
from provisor.policy.state.nominations import Nominations

__all__ = ["Changes", "Cluster", "Nominations"]
