"""Translate manifests to and from the model."""
