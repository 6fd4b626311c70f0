"""The plain facts that every other package shares, whatever the API or agent."""
