"""Run a real Kubernetes control plane on loopback, for the real operator to talk to."""
