"""Keep a live cluster in step with the decisions: watch, batch, decide, apply, and say what happened."""
