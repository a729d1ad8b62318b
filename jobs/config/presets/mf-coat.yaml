# For Coat's train and test files and a validation file cut from the first. Ratings of 4 and 5 count as liked.
extends: paper-protocol
filter: {min_rating: 4}
split: {kind: files}
model: {backbone: mf, method: none, loss: bce, negatives: 4, width: 16}
train:
  epochs: 60
  patience: 15
  batch_size: 256
  learning_rate: 0.01
  weight_decay: 1.0e-4
  select: {metric: recall, k: 20}
evaluate: {ks: [20]}
