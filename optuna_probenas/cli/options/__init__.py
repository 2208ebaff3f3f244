"""Options that several commands share, and the records in which the commands receive them."""
