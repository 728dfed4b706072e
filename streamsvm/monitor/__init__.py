"""Displays of a job's progress. They listen to its events, and never affect it."""
