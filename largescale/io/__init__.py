"""Users' rows, labels and tables. Nothing here knows the maths."""
