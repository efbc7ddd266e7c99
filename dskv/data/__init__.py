"""Embeddings, enrolments, trials and scores: their schemas, checks and Zarr stores."""
