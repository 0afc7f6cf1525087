"""Parse arguments and wire the parts together. Commands import what they need when they run."""
