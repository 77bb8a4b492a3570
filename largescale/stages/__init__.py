"""Passes over blocks and patches: nothing here knows which scheduler runs them."""
