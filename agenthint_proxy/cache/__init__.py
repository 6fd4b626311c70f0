"""What changed in a prompt since its session's last call, and what that cost in cached tokens."""
