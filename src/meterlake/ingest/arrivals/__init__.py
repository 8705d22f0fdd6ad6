"""Finds the files that wait at each source, fetches them, and gives each its id."""
