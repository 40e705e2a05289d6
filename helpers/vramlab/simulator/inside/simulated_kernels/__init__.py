"""Writes, from the CPU, the values that the simulated card's kernels leave out. Start at operators.py."""
