"""Datasets: reading, deduplication, splitting, the search subset and the decoded image cache."""
