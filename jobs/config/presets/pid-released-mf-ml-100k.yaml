# What the authors' PID code descends: 0.8 of the weighted BPR loss, plus 0.8 of a popularity probe's error.
extends: iid-mf-ml-100k
model: {method: pid_released}
propensity: {ips_exponent: 0.8}
