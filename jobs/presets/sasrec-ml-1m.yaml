# SASRec with no debiasing, under the DCR paper's protocol for MovieLens-1M.
split: {kind: leave_one_out}
model: {backbone: sasrec, method: none, max_len: 200}
train:
  epochs: 100
  patience: 40
  learning_rate: 0.003
  batch_size: 64
  select: {candidates: sampled, weighting: ipw}
