"""Builds the manual as a site that works offline, in build/site: `python -m docsite`."""
