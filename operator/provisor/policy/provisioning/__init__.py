"""Find the pods that need a node, solve for them, buy, and steer them to what was bought."""
