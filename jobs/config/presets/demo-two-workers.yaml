# Two workers make the demo train through Ray Train, as a cluster would.
extends: demo
train: {workers: 2}
