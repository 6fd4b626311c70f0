"""The state folder of one proxy, with its SQLite file."""
