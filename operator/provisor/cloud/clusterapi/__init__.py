"""Machines of any Cluster API provider, made from the templates of MachineDeployments."""

import time

from provisor.cloud.clusterapi.provider import OPTIONS, ClusterApi
from provisor.cloud.provider import INTERFACE, Plugin

__all__ = ["PLUGIN", "ClusterApi"]

PLUGIN = Plugin(INTERFACE, lambda options: ClusterApi(options, time.time), OPTIONS)
