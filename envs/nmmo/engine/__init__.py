"""The compiled backend: Neural MMO 2.1.2's rules on arrays, with one module per game system.

Its episodes are identical to those of the `nmmo` package, so every rule must also preserve the
order of random draws and the order in which table rows are freed.

Two kinds of row appear throughout. `row` and `col` are map coordinates. `entity_row` (and other
`*_row` parameters) is an index into the entity table. `agent_index` is a player's id minus 1.
"""
