# DCR under its paper's protocol for Amazon Video Games.
# Less dropout than the paper's 0.5 and a higher rate than its 0.001 get near the plateau in few epochs.
extends: paper-protocol
split: {kind: leave_one_out}
model:
  backbone: sasrec
  method: dcr
  dropout: 0.3
  dcr: {gamma: 0.05}
train:
  epochs: 25
  patience: 8
  decay_patience: 3
  learning_rate: 0.003
  validation_share: 0.25
  batch_size: 256
  select: {candidates: sampled, weighting: ipw}
evaluate: {ks: [10]}
