"""A pool of worker processes that survives crashes and timeouts of single jobs."""
