"""The configuration: its keys, where their values come from, and the router presets."""
