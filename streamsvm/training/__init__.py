"""The one loop, and what surrounds it: the choice of solver, checkpoints and resuming."""
