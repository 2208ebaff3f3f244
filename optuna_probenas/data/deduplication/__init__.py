"""Detection of near-duplicate images, which must not be spread over several splits."""
