"""The supported tasks: their targets, heads, losses, metrics, recipes and error reports.

Each task is a subpackage with a `TaskDescriptor`, which loads without PyTorch, and a `Task`.
Other packages find both through `tasks.registry`, and never branch on which task they have.
"""
