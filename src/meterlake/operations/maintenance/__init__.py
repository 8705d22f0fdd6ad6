"""`meterlake maintain` and `meterlake restore`: what keeps a lake small, sound and recoverable over the years."""
