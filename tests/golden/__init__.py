"""Golden tests for everything that users have stored: keys, hashes, tensor names and scores.

They use only the public API. A failure means that stored runs would stop opening, be trained again
or mix incomparable scores. After a deliberate change, raise the format, recipe or estimator
version, then rewrite the expected values with `python -m tests.golden`.
"""
