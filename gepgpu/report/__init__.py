"""The HTML report: one frame, and a page of figures for each analysis."""
