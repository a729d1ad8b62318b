"""Code that runs in Ray's worker processes. It imports no Spark."""
