"""Statistics and integrity checks of stores."""
