"""Classifiers for occluded or corrupt rows."""
