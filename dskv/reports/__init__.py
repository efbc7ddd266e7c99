"""Comparison tables, plots and the HTML page."""
