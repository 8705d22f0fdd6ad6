"""Merges accepted readings into `original`, and keeps what follows from that: each point's activity, area and id."""
