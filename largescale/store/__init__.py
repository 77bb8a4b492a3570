"""What largescale keeps: columns, records and runs. Nothing here knows the maths."""
