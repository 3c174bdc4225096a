"""What a trace takes from its caller, and what it gives back."""
