"""Read and build Arrow tables, Parquet files and data frames."""
