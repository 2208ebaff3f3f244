"""The fully trained accuracy of architectures from the built-in search spaces."""
