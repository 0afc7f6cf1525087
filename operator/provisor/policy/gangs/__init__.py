"""Gangs: buy for all of a group's pods or for none, and let them go together.

A group passes through these steps, each stored before the next is taken:

1. Inqueue: its queue and the overcommit gate have admitted it.
2. Nominated: its minimum was solved as one unit, and room is kept for each of those pods.
3. Released: all that room was ready, so its gates are removed.
4. Running: its minimum is bound. Further pods are nominated and released one by one.

A group that is not Running by its deadline goes back to Pending, and its Machines are given back.
A running one is ended only whole, by `stopping`. In one decision, `gather` reads the groups, `demand` admits
them, `preemption` finds room for one that has none, and `advance` takes each a step further.
"""
