"""The exporters `csv` and `parquet`."""
