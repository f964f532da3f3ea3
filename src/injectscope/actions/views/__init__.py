"""An actions result as sentences, tables, a chart and timelines."""
