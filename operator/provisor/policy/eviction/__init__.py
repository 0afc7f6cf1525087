"""Evict safely: close the node, read its pods afresh, keep the budgets, and follow each successor."""
