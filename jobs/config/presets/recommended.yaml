# For a log whose order means something. The encoder, the loss and the method were each chosen on validation.
model:
  backbone: hstu
  method: penalty
  loss: sampled_softmax
  negatives: 1024
  matching: cosine
  temperature: 0.1
  width: 64
  dropout: 0.3
train:
  epochs: 30
  patience: 6
  decay_patience: 3
  learning_rate: 0.003
  batch_size: 256
