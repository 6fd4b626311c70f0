"""HTTP plumbing that the relay, the control endpoint and the reporter share."""
