# IID on matrix factorisation, for a folder with the PID/IID authors' train, validation and test files.
# As behind their table, IPS-CN weights the loss, only training items are masked, and every matrix row is averaged.
extends: paper-protocol
split: {kind: files}
model: {backbone: mf, method: iid, loss: bpr, negatives: 4, weighting: ips_cn, width: 64}
train:
  epochs: 50
  patience: 12
  decay_patience: 5
  batch_size: 512
  learning_rate: 0.01
  betas: [0.5, 0.99]
  weight_decay: 5.0e-6
  select: {metric: recall, k: 20, weighting: ipw}
evaluate: {ks: [20, 50], validation_in_history: false, average: pid_iid}
