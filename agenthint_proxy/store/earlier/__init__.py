"""Converts the tables and logs of earlier releases, where today's formats cannot read them as they are."""
