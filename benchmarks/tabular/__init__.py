"""A tabular benchmark of pruned subnetworks, and the prior that the package learns from it."""
