"""From what an instrument measured to values that an analysis can use."""
