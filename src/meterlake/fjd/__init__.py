"""From readings to values on the base grid: judge the suspect ones, then lay the rest on the grid."""
