"""What the engine hands to any model that it runs: weights by name, a precision and dropout's key."""
