"""Score pretrained subnetworks by linear probes: cross-validated ridge regressions on features."""
