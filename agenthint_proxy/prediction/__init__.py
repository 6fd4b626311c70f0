"""What usually comes next: statistics, estimates and the cache TTL."""
