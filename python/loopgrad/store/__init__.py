"""The tuning store: measured trials and chosen plans, in SQLite and as JSON Lines."""
