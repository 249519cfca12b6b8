"""Engines: maximum likelihood, Gibbs, NUTS and SVI, and the alignment of their draws."""
