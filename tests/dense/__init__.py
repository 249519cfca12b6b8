"""Slow, plain versions of the models' algebra, to test the fast ones against."""
