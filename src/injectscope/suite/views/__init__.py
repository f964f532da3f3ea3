"""A suite as an overview, JUnit and Markdown."""
