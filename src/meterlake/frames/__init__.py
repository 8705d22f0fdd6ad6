"""In-memory building blocks: keyed rows, selections of keys and times, and the local calendar."""
