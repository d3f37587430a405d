"""`verbena exec`: unmodified libibverbs programs on simulated HCAs.

Three kinds of process take part. Each *command* (`launcher`) takes a host of a fabric and runs a *program*
with `preload.c` in it. That library passes each verb to the fabric's one *simulator* as a program passes a
system call to a kernel: a number and a few words. The simulator follows the pointers itself, and runs the
Python driver.
"""
