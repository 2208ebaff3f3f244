"""Process setup around the deferred imports of a command."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def prepare_imports() -> Iterator[None]:
    """Silence Optuna's log, and hide the imported modules from the garbage collector.

    Traversing the objects that the imports create, during the imports and at exit, would take
    over a second.
    """
    gc.disable()
    try:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        yield
        gc.freeze()
    finally:
        gc.enable()
