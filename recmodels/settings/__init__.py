"""What a config can ask for, and the registry of the parts that it names. Nothing here imports torch."""
