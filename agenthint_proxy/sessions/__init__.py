"""Sessions and every way in which one changes. No other package makes a new version of a session.

Everything here is synchronous, does no I/O and is told the time, in milliseconds.
"""
