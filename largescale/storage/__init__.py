"""Row sources, labels and the run store: nothing here knows the maths."""
