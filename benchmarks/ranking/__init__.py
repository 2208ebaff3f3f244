"""How well the estimators rank networks whose trained accuracy is known."""
