"""Fitting from data."""
