"""The life of a Machine, from its launch to the end of its instance."""
