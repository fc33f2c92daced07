"""The steps by which a graph grows, one file for each family.

A step takes the graph and one of its values, adds a few nodes, and returns what later steps may read. It calls `need`
for whatever it relies on. `operands` and `idioms` hold what the steps share.
"""
