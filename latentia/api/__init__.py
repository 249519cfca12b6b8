"""The objects that users hold, and the functions that set fits beside each other."""
