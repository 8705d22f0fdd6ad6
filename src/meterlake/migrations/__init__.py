"""What meterlake does so that a lake from an earlier release opens whole.

Each released format has a module, `format_1` or `format_2`, that says how its lakes differ from those of the next
release. A lake of format 1 therefore needs both modules. The other modules serve every upgrade:

- `deliveries` chooses the rules by which a loaded delivery is read again.
- `views` lets queries read a lake that has not been upgraded yet, or a version from before its upgrade.
- `taken_names` moves a user's table aside when a release brings a table of the same name.

Figures are never migrated. The first build after an upgrade computes them all afresh; see `pipeline.build`. Before
that build, `Transaction.extend` gives every kept table its new columns, which are NULL in the rows that it has.
"""
