"""Chooses a back end, cuts work into blocks and runs them."""
