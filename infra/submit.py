"""The file to give to spark-submit: ``spark-submit --jars … submit.py ingest LOG --lake DIR``."""

from tailwise.jobs.cli import main

main()
