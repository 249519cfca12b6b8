"""Seeded statistical checks too long for the test suite. `python -m evidence` runs them."""
