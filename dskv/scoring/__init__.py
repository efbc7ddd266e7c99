"""Transforms, scorers and their wrappers."""
