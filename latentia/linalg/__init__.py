"""Numerical routines that know nothing of tables or models."""
