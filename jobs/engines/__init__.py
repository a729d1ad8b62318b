"""Starting and stopping Spark and Ray on this machine."""
