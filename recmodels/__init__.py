"""Models, losses, debiasing, training and metrics. Nothing here needs Spark, Ray or Delta."""
