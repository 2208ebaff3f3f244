"""The training loop, with its optimizers, augmentation, distillation and weight transfer."""
