# DCR on that base. γ is a tenth of the paper's, with which validation rises more slowly.
extends: sasrec-ml-1m
model:
  method: dcr
  dcr: {gamma: 0.05}
