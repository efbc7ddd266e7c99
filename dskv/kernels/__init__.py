"""Array in, array out. No Dask, no files, no ids."""
