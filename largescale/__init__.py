"""Label millions of rows from a few hundred labelled ones."""
