"""Reading a user's log: which files, which columns, which rows are good."""
