"""A calibration in sentences, tables, charts and cases."""
