"""Analyses of time to an event."""
