"""From readings to values on the base grid: validate the suspect ones, then lay the rest on the grid."""
