"""Object detection: a bounding box and a class label per object."""
