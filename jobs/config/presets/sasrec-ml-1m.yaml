# SASRec with no debiasing, under the DCR paper's protocol for MovieLens-1M.
# A higher rate and a smaller batch than SASRec's own (0.001, 128) get there in fewer epochs.
extends: paper-protocol
split: {kind: leave_one_out}
model: {backbone: sasrec, method: none, max_len: 200}
train:
  epochs: 80
  patience: 20
  decay_patience: 8
  learning_rate: 0.003
  batch_size: 64
  select: {candidates: sampled, weighting: ipw}
