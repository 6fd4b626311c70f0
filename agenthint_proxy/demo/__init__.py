"""A simulated model server and scripted agents, which talk through the real proxy."""
