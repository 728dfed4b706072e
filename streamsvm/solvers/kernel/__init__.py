"""Exact methods for a kernel, in the primal, of Chapelle (2007)."""
