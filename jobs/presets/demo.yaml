# For the output of `tailwise simulate`, whose validation and test items were shown at random and so need no weights.
split: {kind: files}
model: {backbone: sasrec, method: dcr, width: 32, blocks: 1, max_len: 20}
train:
  epochs: 25
  learning_rate: 0.005
  select: {weighting: none}
