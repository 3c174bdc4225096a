"""What is known of symbolic extents below the frontend."""
