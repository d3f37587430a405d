"""A Linux guest as the peer of a node.

`packages` and `image` build it, `machine` runs it, and `bridge` wires it to a testbed. None of those knows
what it is for. `rxe` runs the cases of `transfers`, `losses`, `pingpong` and `rping` against Soft-RoCE.
"""
