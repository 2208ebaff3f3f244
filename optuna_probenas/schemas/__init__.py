"""Typed models of everything that a run stores: JSON files, study and trial attributes.

Each field's alias is its stored key, so a field can be renamed without changing a stored format.
"""
