"""The library tells its callers of errors and progress, and keeps users' text harmless."""
