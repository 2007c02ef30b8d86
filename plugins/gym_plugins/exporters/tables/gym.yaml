exporters:
  csv:
    target: gym_plugins.exporters.tables.csv_file:Csv
    description: A table with a row for each rollout, safe to open in a spreadsheet
    tags: [table, spreadsheet]
    license: Apache-2.0
  parquet:
    target: gym_plugins.exporters.tables.parquet_file:Parquet
    description: A typed table with a row for each rollout, for pandas, DuckDB or datasets
    tags: [table, dataframe]
    license: Apache-2.0
    extra: parquet
