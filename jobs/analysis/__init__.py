"""The jobs that answer a question: compare, tune, audit, diagnose and report."""
