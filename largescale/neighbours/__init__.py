"""Nearest-neighbour search, in one patch and across many."""
