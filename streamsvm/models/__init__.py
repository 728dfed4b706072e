"""Models, their files, and what is done with them: scoring, prediction and evaluation."""
