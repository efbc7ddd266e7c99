"""Auditing the labels of a set of vectors: wrong labels, split and merged speakers, and duplicates."""
