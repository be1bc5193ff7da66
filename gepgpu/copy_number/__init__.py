"""Analyses of expression against DNA copy number."""
