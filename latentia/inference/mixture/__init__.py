"""Engines for the spherical mixture: projection, EM and its search, Gibbs, relabelling."""
