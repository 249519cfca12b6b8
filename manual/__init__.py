"""What builds docs/ and the docstrings into a site."""
