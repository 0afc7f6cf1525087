"""Read the files that a user names: manifests, catalogs and CSV tables."""

from provisor.api.files.loading import Loaded, gather, load, load_catalog

__all__ = ["Loaded", "gather", "load", "load_catalog"]
