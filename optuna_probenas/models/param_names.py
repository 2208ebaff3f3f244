"""The names of the Optuna parameters that have a meaning outside their own space."""

# The categorical parameter that selects the family.
FAMILY_PARAM = "family"
# The size of the pretrained stem of a Transformer or a Mamba.
STEM_PARAM = "stem"


def get_family_prefix(family: object) -> str:
    """Return the prefix of the parameters of `family`, a value of `FAMILY_PARAM`."""
    return f"{family}_"
