"""RobustFit that ignores gross outliers."""
