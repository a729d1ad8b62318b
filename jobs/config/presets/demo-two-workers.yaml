# What `tailwise demo` runs. Two workers make it train through Ray Train, as a cluster would.
extends: demo
train: {workers: 2}
