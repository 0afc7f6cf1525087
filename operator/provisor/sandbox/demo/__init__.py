"""A short story told on a sandbox: buy, hold a gang, admit it, and give everything back."""
