"""Finding fast plans: search, measurement and the store."""
