"""These modules manage the machine: its memory, its threads and the budget of both."""
