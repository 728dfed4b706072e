"""What the tests share: synthetic data, independent solvers, and real processes."""
