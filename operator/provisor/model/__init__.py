"""Frozen values that every layer shares. Times are seconds since the epoch; prices are per hour."""
