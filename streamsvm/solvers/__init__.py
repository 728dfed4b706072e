"""One method a file. Solvers are mathematics alone: they ask the engine for every pass."""
