"""Arrays in, arrays out: nothing here knows of storage or dask."""
