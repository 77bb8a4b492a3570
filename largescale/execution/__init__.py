"""Memory plans, running tasks on dask, regrouping rows and progress: nothing here knows the maths."""
