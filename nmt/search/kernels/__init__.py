"""Functions that numba compiles into the beam search. The kernel cache key covers every `kernels/` directory."""
