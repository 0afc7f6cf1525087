"""Reports that rest on a decision and change nothing: explain, repack and shadow mode."""
