"""Give machines back when they are empty, drifted, expired, or no longer worth their price.

A removal of our own choosing is a move. `selection` marks and taints its nodes. From then on `moves` works
out each next step from the snapshot alone, so a move survives a crash and is checked afresh at each step.
"""
