"""Overlaps between the intervals of different deliveries. The delivery with the higher precedence replaces the other.

`lengths` takes each interval's length from its own delivery. `evidence` decides whether an interval that seems to reach
over another delivery's readings really does. `coverage` works out what is left of each loser, and `update` stores that
in `fjd_overlaps`, from where `series.load` applies it before screening.
"""
