"""The pretrained family: pruned subnetworks of timm models."""
