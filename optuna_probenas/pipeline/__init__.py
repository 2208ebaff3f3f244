"""From a search to trained bundles: time budget, successive halving, training and deployment."""
