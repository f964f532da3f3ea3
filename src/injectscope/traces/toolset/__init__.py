"""What a user's own tools do, guessed from their traces and corrected by a small file."""
