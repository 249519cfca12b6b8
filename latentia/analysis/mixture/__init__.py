"""Results of the spherical mixture, and checks on them."""
