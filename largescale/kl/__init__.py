"""KL-weighted regression: each feature or row gets a weight that falls with its residual."""
