"""Rules and losses as numba kernels over one pooled array. Knows nothing of events or time."""
