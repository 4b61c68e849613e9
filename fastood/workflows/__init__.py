"""What a user asks for, each as a few plain calls."""
