# PID as its paper states it, on the same IPS-CN weights.
extends: iid-mf-ml-100k
model: {method: pid}
