"""The switch as a whole: cases that run on the model and the RTL, and their scoreboards.

`cases` and the modules that only it uses are InfiniBand's. Ethernet's are in `ethernet`.
"""
