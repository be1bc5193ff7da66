"""Chromosomes, cytobands and positions."""
