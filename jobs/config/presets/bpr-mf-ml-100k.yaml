# The PID/IID paper's base for MovieLens-100K's u.data: 10-core, with the same number of test events for every item.
extends: iid-mf-ml-100k
filter: {min_user_events: 10, min_item_events: 10}
split: {kind: per_item}
model: {method: none, weighting: none}
