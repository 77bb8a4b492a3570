"""Looking at a finished run: its accuracy, a report, and the rows to label next."""
