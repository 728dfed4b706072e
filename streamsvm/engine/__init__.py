"""Passes over the data, the state that belongs to rows, the working set and the memory plan."""
