"""Discriminatively trained PLDA."""
