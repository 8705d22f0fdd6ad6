"""From changes to figures: each layer recomputes what they touch, is audited, and notes what it did."""
