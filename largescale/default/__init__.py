"""The default model: its embedding, its experts, their stacking, and the passes that run them."""
