"""The Transformer family: hierarchical networks with global or window attention."""
