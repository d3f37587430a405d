"""How far one stage of the RTL may lag behind another."""

FEW_CYCLES = 32
"""How long one stage of the RTL may go on using a value that another has changed."""
