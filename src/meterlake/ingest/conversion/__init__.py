"""Turns the cells of a sheet into readings, and sets bad rows apart."""
