"""Which calls a crowded server gets now, and which wait. `policy.py` decides, and the rest informs it.

Everything here is synchronous, does no I/O and is told the time, in milliseconds.
"""
