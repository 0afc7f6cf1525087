"""List, launch and terminate instances: the provider interface, and what we know of a cloud."""

from provisor.cloud.plugins import load, parse_options
from provisor.cloud.provider import INTERFACE, CloudError, Options, Pace, Plugin, Provider
from provisor.cloud.tracker import Tracker

__all__ = [
    "INTERFACE",
    "CloudError",
    "Options",
    "Pace",
    "Plugin",
    "Provider",
    "Tracker",
    "load",
    "parse_options",
]
