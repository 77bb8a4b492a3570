"""Jobs: memory plans, passes over blocks, tasks on dask, regrouping and progress."""
