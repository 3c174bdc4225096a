"""What differs between the lanes of a loop, and how it uses memory."""
