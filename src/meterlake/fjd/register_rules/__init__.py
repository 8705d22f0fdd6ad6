"""The rules that tell a register's faults from its usage. docs/registers.md gives them in words.

`suspects` finds the few steps worth a closer look. `falls` classifies the falls first, with the help of `excursions`;
then `rises` classifies the rises among the readings that are left. Both compare a step with the `rates` near by, and
write their verdicts into the types of `readings`. The rules see only dials that rise: a balance comes in negated.

A net meter has the rules in `signed` instead, and a counter that keeps restarting those in `counters`.

To add a rule:

1. Give it a `Verdict`, and see that `suspects` finds its steps.
2. Write its test as a function in `falls` or `rises`, and call it from `_classify_fall` or `_classify_rise`.
3. Record in the trace every reading that it looks at. `rates_near` and `next_nonzero` do so for you. Without that,
   a late reading would not have the rule applied again.
4. Show it in a doctest with `example.verdicts_on`.

The rules also run compiled, so they keep to what numba accepts: numbers, arrays, named tuples and plain functions.
"""
