"""Whose call a request is, and what kind. Facts and candidates go in, a decision comes out.

Nothing here changes a session. `place.py` is the entry, and reads the tables of named rules in
`identity.py`, `side_calls.py` and `turns.py`.
"""
