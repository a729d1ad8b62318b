"""Methods from later papers, each against the penalty on the same matrix factorisation."""
