"""Tiling, passes, progress and clusters: the only code that builds graphs or knows `distributed`."""
