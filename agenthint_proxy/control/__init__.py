"""Everything under /agenthint: status, events, hooks, the call log and the page."""
