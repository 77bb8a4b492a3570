"""Arguments, progress display and output: nothing here knows the maths."""
