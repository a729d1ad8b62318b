"""Table schemas and Spark steps, DataFrames in and DataFrames out. Nothing here needs torch or Ray."""
