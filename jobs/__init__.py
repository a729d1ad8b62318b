"""The command line, config, lake access, engine start-up, and one module per job."""
