# For the output of `tailwise simulate`, whose validation and test items were shown at random and so need no weights.
split: {kind: files}
model: {backbone: sasrec, method: dcr, width: 32, blocks: 1, max_len: 20}
train:
  epochs: 22
  learning_rate: 0.005
  batch_size: 80
  select: {weighting: none}
evaluate: {ks: [10]}
compare: {methods: [dcr], seeds: 1, liked_by: none}
simulate: {users: 2000, items: 400, events: 40000, rounds: 2, shown_at_random: 25}
shards: {at_least: 2}
