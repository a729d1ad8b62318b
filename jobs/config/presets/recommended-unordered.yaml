# For a log whose order means nothing, such as ratings. LightGCN holds the whole graph: on a large log, use mf.
model: {backbone: lightgcn, method: penalty, loss: bpr, negatives: 4, width: 64}
train:
  epochs: 50
  patience: 12
  decay_patience: 5
  batch_size: 2048
  learning_rate: 0.01
  betas: [0.5, 0.99]
  weight_decay: 5.0e-6
