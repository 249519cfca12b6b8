"""Ordinal items: y_j = c where t_j,c-1 < x_j <= t_j,c, for a Gaussian row x."""
