"""One-shot NAS: score CNNs with the shared weights of a supernet (Bender et al., ICML 2018)."""
