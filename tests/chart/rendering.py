"""Render the chart with the real helm, and look into the result."""

import json
import subprocess
from pathlib import Path

import yaml

from provisor.sandbox import programs

CHART = Path(__file__).parents[2] / "charts" / "provisor"


class Refused(Exception):
    """helm would not render these values."""


class Rendered:
    def __init__(self, text):
        self.objects = [body for body in yaml.load_all(text, yaml.CSafeLoader) if body]

    def all(self, kind):
        return [body for body in self.objects if body["kind"] == kind]

    def one(self, kind, name="provisor"):
        (body,) = (body for body in self.all(kind) if body["metadata"]["name"] == name)
        return body

    def pod(self, name="provisor"):
        return self.one("Deployment", name)["spec"]["template"]["spec"]

    def arguments(self):
        return self.pod()["containers"][0]["args"]

    def rights(self):
        """Every (resource, verb) of the operator's roles."""
        roles = [*self.all("Role"), *self.all("ClusterRole")]
        return {
            (f"{resource}.{group}".rstrip("."), verb)
            for role in roles
            if not role["metadata"]["name"].endswith("fake-cloud")
            for rule in role["rules"]
            for group in rule["apiGroups"]
            for resource in rule["resources"]
            for verb in rule["verbs"]
        }


def render(*flags, **values):
    argv = [
        programs.locate() / "helm",
        "template",
        "provisor",
        CHART,
        "--namespace=ops",
        "--values=-",
        *flags,
    ]
    done = subprocess.run(argv, input=json.dumps(values), capture_output=True, text=True, timeout=120)
    if done.returncode:
        raise Refused(done.stderr)
    return Rendered(done.stdout)
