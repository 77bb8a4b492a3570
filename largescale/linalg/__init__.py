"""Solvers and compiled loops: arrays in, arrays out."""
