"""The scikit-learn estimators, each composed from stages."""
