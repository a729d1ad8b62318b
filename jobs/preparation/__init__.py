"""From a log to a dataset: ingest, counts, propensities and shards."""
