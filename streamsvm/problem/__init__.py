"""What is minimised: the losses, the objective, and the bound that proves a model near-optimal."""
