# For `tailwise tune`: the DCR paper's Tables 3 to 5. α, β and γ move one at a time, and every trial gives all of c.
extends: dcr-sasrec-ml-1m
tune:
  search: each
  space:
    model.dcr.alpha: [0.0002, 0.002, 0.02, 0.2, 2]
    model.dcr.beta: [0.0002, 0.002, 0.02, 0.2, 2]
    model.dcr.gamma: [0, 0.0005, 0.005, 0.05, 0.5, 5, 50]
