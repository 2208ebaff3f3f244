"""Initialize pruned subnetworks and CNNs from the weights of a pretrained base model."""
