"""Views of a result. This package knows no layer: each layer describes itself as a `Section`."""
