"""The compiled part of the solver. Kernels allocate nothing: Python hands them every array."""
