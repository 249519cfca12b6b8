"""Solvers for tables of any size, built on the JAX kernels."""
