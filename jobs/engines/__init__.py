"""Starting Spark and Ray on this machine, or joining their clusters."""
