"""These modules write files safely: atomically, under a lock, and never over another kind."""
