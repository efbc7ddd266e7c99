"""Fusion and calibration models."""
