"""The ops of the diff dialect, as data."""
