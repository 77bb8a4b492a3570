"""The retargeted family, LSR to SSGLReLSR: `w_step`, `t_step` and `s_step`, and the passes that feed them."""
