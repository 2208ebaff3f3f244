"""Reading and writing what a run stores: the Optuna study, bundles and other files."""
