"""Writing a template that keeps untrusted fields literal, and checking that it does."""
