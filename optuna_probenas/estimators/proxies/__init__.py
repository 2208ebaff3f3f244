"""Published zero-cost proxies, implemented from their definitions."""
