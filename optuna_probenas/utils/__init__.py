"""General-purpose helpers that know nothing about architecture search."""
