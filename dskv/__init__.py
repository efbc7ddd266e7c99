"""A fast, exact speaker-verification back end on Dask and Zarr."""
