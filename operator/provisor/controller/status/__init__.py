"""Check an install from outside, for `provisor status`. Nothing here changes the cluster."""
